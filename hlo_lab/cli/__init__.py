"""The `hlo-lab` command. Exit status: 0 fine, 1 findings, 2 could not do it."""

import contextlib
import io
import json
import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence

from hlo_lab.cli.arguments import parse
from hlo_lab.cli.outputs import require_safe_outputs, writes_to_stdout
from hlo_lab.ir import deadlines
from hlo_lab.ir.controls import printable
from hlo_lab.ir.errors import BackendError, HloLabError


def main(argv: Sequence[str] | None = None) -> int:
    status = _execute(parse(argv))
    if argv is None and deadlines.left_behind():
        # The process is ours, and an ordinary exit would wait for the work that timed out.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status


def _execute(arguments: Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        require_safe_outputs(arguments)
        outcome = arguments.command(arguments)
    except HloLabError as error:
        print(f"hlo-lab: {error}", file=sys.stderr)
        if arguments.json:
            known = vars(error) if isinstance(error, BackendError) else {}
            print(json.dumps({"error": str(error), **known}))
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception:  # Python's own status would be 1, which here means a finding.
        print(printable(traceback.format_exc()), end="", file=sys.stderr)
        return 2

    stream = sys.stderr if writes_to_stdout(arguments) else sys.stdout
    try:
        if arguments.json:
            print(json.dumps(outcome.data(), allow_nan=False), file=stream, flush=True)
        else:
            if outcome.remarks:
                print(printable(outcome.remarks), file=sys.stderr)
            end = "" if outcome.text[-1:] in ("", "\n") else "\n"
            print(printable(outcome.text), end=end, file=stream, flush=True)
    except BrokenPipeError:
        # The reader, such as `head`, has enough. Python would complain again as it exits.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return int(outcome.has_findings)
