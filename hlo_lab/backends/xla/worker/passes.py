"""Checks the names in `xla_disable_hlo_passes`, since XLA ignores those that it does not know."""

import difflib
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import pjrt

_PROBE = "HloModule probe\nENTRY e {\n x = f32[8] parameter(0)\n ROOT y = f32[8] sine(x)\n}"
_DUMP_NAME = re.compile(r"\.\d{4}\.(.+)\.after_(.+)\.before_(.+)\.txt$")


def require_passes(
    device: pjrt.Device,
    names: Sequence[str],
    code: bytes,
    options: Mapping[str, object],
    assignment: Sequence[int],
) -> None:
    """Raises for an unknown name. XLA lists its passes nowhere, so they are read off a dump."""
    if not names:
        return
    options = {**options, "xla_disable_hlo_passes": "no-pass"}
    known = _dumped(device, pjrt.to_stablehlo(pjrt.parse(_PROBE)), options, ".+", (1, 1, False))
    if unknown := [name for name in names if _as_in_file_name(name) not in known]:
        # Some passes run only on modules that need them.
        known |= _dumped(device, code, options, "|".join(map(re.escape, unknown)), assignment)
    for name in names:
        if _as_in_file_name(name) not in known:
            close = difflib.get_close_matches(name, known)
            hint = f" Did you mean {' or '.join(close)}?" if close else ""
            raise ValueError(f"There is no pass named {name!r} to disable.{hint}")


def _dumped(
    device: pjrt.Device,
    code: bytes,
    options: Mapping[str, object],
    pattern: str,
    assignment: Sequence[int],
) -> set[str]:
    with tempfile.TemporaryDirectory(prefix="hlo-lab-") as folder:
        dump = {
            "xla_dump_to": folder,
            "xla_dump_hlo_pass_re": pattern,
            "xla_dump_hlo_as_text": True,
        }
        device.compile(code, {**options, **dump}, assignment)
        matches = (_DUMP_NAME.search(path.name) for path in Path(folder).iterdir())
        names = {name for match in matches if match for name in match.groups()}
    return names - {"pipeline-start", "pipeline-end"}


def _as_in_file_name(name: str) -> str:
    return re.sub(r"[/\\\[\] ]", "_", name)
