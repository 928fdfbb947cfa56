"""Turns a worker's failure into a message about the user's module."""

import re

from hlo_lab.ir.deadlines import TIMEOUT_ADVICE
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import shorten
from hlo_lab.runtime.culprits import Culprit

BEHIND_ANOTHER = "behind another thread's run"

_DOING = {
    "start": "starting",
    "prepare": "preparing {}",
    "parse": "parsing {}",
    "convert": "converting {} to StableHLO",
    "compile": "compiling {}",
    "transfer": "transferring the data of {}",
    "execute": "executing {}",
}
_FATAL = re.compile(r"^F\d{4} |: F |Check failed|[Ee]rror")
_NOISE = re.compile(
    r"\s*(?:@ |\*\*\* |PC: |=== Source Location|external/\S+:\d+$|(?:ROOT )?%\S+ = |\^|\}|$)"
    r"|<unknown>:0: (?:note: |error: Failed to parse using StableHLO)|WARNING: All log messages"
    r"|Suspected Python Code Location|\s*<no source information>"
)
_PLACE_IN_OUR_TEXT = re.compile(
    r'(?:UNKNOWN: )?<unknown>:0: error: (?:loc\("[^"]*"\): )?|was parsing \d+:\d+: '
)
_TPU_ADVICE = (
    "Only one process can hold a TPU. If this one does, "
    'pass on=hl.Xla("tpu", in_process=True) to run here.'
)


def detail_of(failure: BackendError) -> str:
    """What XLA said: in its reply, or else in its last words."""
    if detail := str(failure).partition(": ")[2]:
        return detail
    lines = failure.stderr.splitlines()
    return "\n".join([line for line in lines if _FATAL.search(line)][-3:] or lines[-3:])


def explain(
    failure: BackendError, module: Module, platform: str, culprit: Culprit | None
) -> BackendError:
    """`failure` is from a worker, and has a phrase such as `aborted (SIGABRT)` or `failed: why`."""
    what, detail = str(failure).partition(": ")[0], detail_of(failure)
    if "RESOURCE_EXHAUSTED" in detail or "Out of memory" in detail:
        what = "ran out of memory"
    doing = _DOING[failure.stage].format(module.name)
    if what.endswith(BEHIND_ANOTHER):
        doing = f"waiting to start {module.name}"
    lines = [f"XLA on {platform} {what} while {doing} (stage: {failure.stage})."]

    finding = None
    if culprit:
        message = _blame(module, culprit[1].name, failure.stage)
        finding = module.finding(*culprit, f"xla.{failure.stage}", message)
        lines.append(str(finding))
    kept = [line for line in detail.splitlines() if not _NOISE.match(line)]
    lines += [f"  {shorten(_PLACE_IN_OUR_TEXT.sub('', line), 400)}" for line in kept[:6]]
    if what.startswith("timed out") and not (failure.stage == "start" and failure.signal):
        lines.append(_timeout_advice(module, failure.stage))
    elif failure.stage == "start" and platform == "tpu":
        lines.append(_TPU_ADVICE)
    return BackendError(
        "\n".join(lines),
        stage=failure.stage,
        signal=failure.signal,
        status=failure.status,
        stderr=failure.stderr,
        instruction=finding.instruction if finding else None,
    )


def _blame(module: Module, name: str, stage: str) -> str:
    if module.is_dynamic and stage in ("convert", "compile"):
        return (
            f"XLA rejects {name}: either it is wrong, "
            "or the route through StableHLO cannot carry its dynamic shape"
        )
    return f"XLA rejects {name}"


def _timeout_advice(module: Module, stage: str) -> str:
    loops = [each.name for each in module.instructions if each.opcode == "while"]
    hint = f" Does {loops[0]} (while) end on these inputs?" if loops and stage == "execute" else ""
    return TIMEOUT_ADVICE + hint
