"""Turns a worker's failure into a message about the user's module, and finds the instruction."""

import bisect
import re
from collections.abc import Callable
from typing import NamedTuple, Self

from hlo_lab.ir.deadlines import TIMEOUT_ADVICE
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.wording import shorten
from hlo_lab.transforms.driver import users_own
from hlo_lab.transforms.extractor import entry_up_to

Culprit = tuple[Computation, Instruction]

_MENTION = re.compile(r'(?:loc\(|op_name=)"([\w.\-/]+)"')
_PARSE_PLACE = re.compile(r"was parsing (\d+):")
_TARGET = re.compile(r"(?:custom call to|target|handler registered for) '?([\w$@]+)")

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
_EXCERPT = re.compile(r"^(?: {4}.*|.*error\[xla\..*|Pass a larger timeout.*)$", re.MULTILINE)
_SHAPE = re.compile(r"\w+\[[\d,<=?]*\](?:\{[^}]*\})?|<[^<>]*>")
_WORD = re.compile(r"[A-Za-z_$][\w$\-]*(?:\.[\w\-]+)*")
_ALIKE = 0.75
_VERIFIED = re.compile(r"Failed after (.+)")
_TPU_ADVICE = (
    "Only one process can hold a TPU. If this one does, "
    'pass on=hl.Xla("tpu", in_process=True) to run here.'
)


def named_in(message: str, module: Module, text: str) -> Culprit | None:
    """The instruction that XLA's message points to. `text` is what XLA was given."""
    if word := _unknown_word(message):
        # A type is first met in a computation's signature, which is no instruction.
        for owner, instruction in module.walk():
            if any(leaf.element_type == word for leaf in instruction.shape.leaves()):
                return owner, instruction
    if place := _PARSE_PLACE.search(message):
        # XLA misses an attribute only when it has reached the next line.
        line = int(place[1]) - ("is expected but not seen" in message)
        return _printed_on(module, text.split("\n")[: max(1, line)])
    if "can't be translated to XLA HLO" in message:
        return None  # XLA's builder reports a fault late, at whichever op next asks for a shape.
    for path in _MENTION.findall(message):
        # Inlining puts the callers' names in front.
        parts = path.split("/")
        if found := users_own(module, "/".join(parts[-2:])) or users_own(module, parts[-1]):
            return found
    if target := _TARGET.search(message):
        calls = (pair for pair in module.walk() if pair[1].custom_call_target == target[1])
        return next(calls, None)
    return None


def first_failing(user: Module, module: Module, fails: Callable[[Module], bool]) -> Culprit | None:
    """Bisects over the entry of `module`, which is `user` as rewritten."""
    instructions = module.entry.instructions
    lengths = range(len(instructions) + 1)
    length = bisect.bisect_left(lengths, True, key=lambda n: fails(entry_up_to(module, n)))
    if not 0 < length <= len(instructions):
        return None
    return users_own(user, f"{module.entry_name}/{instructions[length - 1].name}")


def _printed_on(module: Module, lines: list[str]) -> Culprit | None:
    """The instruction on the last of these lines, which our printer wrote."""
    name = re.match(r"  (?:ROOT )?%(\S+) = ", lines[-1])
    headers = (re.match(r"(?:ENTRY )?%(\S+) ", line) for line in reversed(lines))
    owner = next(filter(None, headers), None)
    return users_own(module, f"{owner[1]}/{name[1]}") if name and owner else None


def detail_of(failure: BackendError) -> str:
    """What XLA said: in its reply, or else in its last words."""
    if detail := str(failure).partition(": ")[2]:
        return detail
    lines = failure.stderr.splitlines()
    fatal = [line for line in lines if _FATAL.search(line)]
    return "\n".join((fatal or lines)[-3:])


def explain(
    failure: BackendError, module: Module, platform: str, culprit: Culprit | None, jax: str = ""
) -> BackendError:
    """The error that the user gets.

    `failure` is from a worker, and has a phrase such as `aborted (SIGABRT)` or `failed: why`.
    `jax` is the version, if it is another environment's.
    """
    what, detail = str(failure).partition(": ")[0], detail_of(failure)
    if "RESOURCE_EXHAUSTED" in detail or "Out of memory" in detail:
        what = "ran out of memory"
    doing = _DOING[failure.stage].format(module.name)
    if what.endswith(BEHIND_ANOTHER):
        doing = f"waiting to start {module.name}"
    version = f" (jax {jax})" if jax else ""
    lines = [f"XLA on {platform}{version} {what} while {doing} (stage: {failure.stage})."]

    fields = dict(vars(failure))
    source = fields.pop("source", None)
    if culprit:
        message = _rejection(module, culprit[1].name, failure.stage)
        if jax and (lacking := _lacking(detail, culprit[1])):
            message = f"{culprit[1].name} needs {lacking}, which jax {jax} lacks"
        finding = module.finding(*culprit, f"xla.{failure.stage}", message)
        lines.append(str(finding))
        fields["instruction"], source = finding.instruction, finding.source
    kept = [line for line in detail.splitlines() if not _NOISE.match(line)]
    shown = [*kept[:6], *filter(_VERIFIED.search, kept[6:])]
    lines += [f"  {shorten(_PLACE_IN_OUR_TEXT.sub('', line), 400)}" for line in shown]
    if what.startswith("timed out") and not (failure.stage == "start" and failure.signal):
        lines.append(_timeout_advice(module, failure.stage))
    elif failure.stage == "start" and platform == "tpu":
        lines.append(_TPU_ADVICE)
    error = BackendError("\n".join(lines), **fields)
    if source:
        error.source = source
    return error


def _unknown_word(detail: str) -> str:
    """The opcode or the type that XLA's parser stopped at."""
    if opcode := re.search(r"Unknown opcode: ([\w\-]+)", detail):
        return opcode[1]
    pointed = re.search(r"expected primitive type.*\n(.*)\n( *)\^", detail)
    word = pointed and re.match(r"\w+", pointed[1][len(pointed[2]) :])
    return word[0] if word else ""


def _lacking(detail: str, instruction: Instruction) -> str:
    """What an older XLA has not heard of, if that is why it rejects the instruction."""
    if word := _unknown_word(detail):
        return f"the {'opcode' if word == instruction.opcode else 'type'} {word}"
    if (target := _TARGET.search(detail)) and target[1] == instruction.custom_call_target:
        return f"the custom-call {target[1]}"
    if attribute := re.search(r'unexpected attribute "(\w+)"', detail):
        return f"the attribute {attribute[1]}"
    return ""


def _rejection(module: Module, name: str, stage: str) -> str:
    if module.is_dynamic and stage in ("convert", "compile"):
        return (
            f"XLA rejects {name}: either it is wrong, "
            "or the route through StableHLO cannot carry its dynamic shape"
        )
    return f"XLA rejects {name}"


def _timeout_advice(module: Module, stage: str) -> str:
    loops = [loop.name for loop in module.instructions if loop.opcode == "while"]
    hint = f" Does {loops[0]} (while) end on these inputs?" if loops and stage == "execute" else ""
    return TIMEOUT_ADVICE + hint


def is_timeout(error: BackendError) -> bool:
    """Whether a run was ended because its time had run out."""
    return " timed out after " in str(error).partition("\n")[0]


def invalid_after(error: BackendError) -> str | None:
    """The pass whose output XLA's verifier rejected, if that is the failure."""
    found = _VERIFIED.search(str(error))
    return found[1].strip() if found else None


class Way(NamedTuple):
    """How a run failed, without the names, shapes and numbers that a smaller module changes."""

    ending: tuple[str, str | None, int | None]
    """The stage, the signal and the exit status."""
    opcode: str | None
    words: set[str]

    @classmethod
    def of(cls, error: BackendError, module: Module) -> Self:
        """The way in which a run of this module failed."""
        ending = error.stage, error.signal, error.status
        return cls(ending, _opcode(error, module), _words(error, module))

    def is_like(self, other: Self) -> bool:
        """Whether the two are taken for one failure."""
        return (
            self.ending == other.ending
            and (self.opcode == other.opcode or None in (self.opcode, other.opcode))
            and len(self.words & other.words) >= _ALIKE * len(self.words | other.words)
        )


def _words(error: BackendError, module: Module) -> set[str]:
    text = _SHAPE.sub(" ", _EXCERPT.sub("", str(error)))
    names = {module.name, *module.computations, *(x.name for x in module.instructions)}
    return {word for word in _WORD.findall(text) if word not in names and not word[-1].isdigit()}


def _opcode(error: BackendError, module: Module) -> str | None:
    if not error.instruction or error.instruction not in module:
        return None
    instruction = module[error.instruction]
    # A search for the culprit stops at the entry's instruction that calls it.
    return None if instruction.calls else instruction.custom_call_target or instruction.opcode
