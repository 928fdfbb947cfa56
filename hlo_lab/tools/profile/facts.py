"""What is known of an op besides its times: from its module, and from the profile's own stats."""

import contextlib
import math
import re
from typing import NamedTuple

from hlo_lab.analysis.costs import Cost, costs_of
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.tools.profile.origins import PRODUCTS, Origins, op_name
from hlo_lab.tools.profile.trace import Label

_TEXT = re.compile(r"(?:ROOT )?%?[\w.\-]+ = (.+?) ([a-z][\w\-]*)\(")
RUNS_OTHERS = ("while", "call", "conditional")
_PLUMBING = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")


class Facts(NamedTuple):
    """The figures are for one run."""

    instruction: str
    opcode: str | None = None
    flops: float = math.nan
    bytes_accessed: float = math.nan
    fused: str | None = None
    scope: str | None = None
    source: str | None = None
    shape: str | None = None
    origin: str | None = None


class Index:
    """The instructions of one module, by the names that events have for them."""

    def __init__(self, module: Module, origins: Origins | None) -> None:
        self._module, self._origins = module, origins
        # Of a name that repeats, the last is kept: callers come after the fusions that they call.
        self._places = {instruction.name: (owner, instruction) for owner, instruction in module.walk()}
        self._costs: dict[str, Cost] = {}
        with contextlib.suppress(HloLabError):
            self._costs = costs_of(module)

    def facts(self, name: str) -> Facts | None:
        if name not in self._places:
            return None
        owner, instruction = self._places[name]
        label, inside = self._module.label(owner, name), self._inside(instruction)
        cost = self._costs.get(label, Cost(None, None, None))
        # A fusion has the metadata of its root, though a product in it is what takes the time.
        heavy = [x for _, x in inside if x.opcode in PRODUCTS]
        makers = [*heavy, instruction, *(x for _, x in reversed(inside))]
        if instruction.opcode in ("copy", "bitcast", "transpose") or instruction.opcode.endswith("-done"):
            operands = filter(None, map(owner.by_name.get, instruction.operands[:1]))
            makers += (x for x in operands if x.opcode != "parameter")
        maker = next((x for x in makers if x.source), None)
        maker = maker or next((x for x in makers if op_name(x)), instruction)
        origins = [
            theirs
            for where, inner in (*inside, (owner, instruction))
            for theirs in (self._origins.of(where.name, inner.name) if self._origins else ())
        ]
        return Facts(
            label,
            instruction.opcode,
            _figure(cost.flops),
            _figure(cost.bytes_accessed),
            ", ".join(dict.fromkeys(x.opcode for _, x in inside)) or None,
            op_name(maker) or None,
            str(maker.source or "") or None,
            str(instruction.shape),
            ", ".join(dict.fromkeys(origins)) or None,
        )

    def _inside(self, start: Instruction) -> list[tuple[Computation, Instruction]]:
        found, pending, seen = [], [start], set()
        while pending:
            for key, name in pending.pop().calls:
                if key == "calls" and name not in seen and name in self._module.computations:
                    seen.add(name)
                    body = self._module.computations[name]
                    found += [(body, x) for x in body.instructions if x.opcode not in _PLUMBING]
                    pending += body.instructions
        return found


def completed(known: Facts, label: Label) -> Facts:
    """The profile's own figures come first, since they are the compiler's; its words come last."""
    text = _TEXT.match(label.name)
    opcode = known.opcode or (text[2] if text else label.text("hlo_category")) or None
    figures = {
        "flops": _figure(label.stats.get("model_flops", label.stats.get("flops"))),
        "bytes_accessed": _figure(label.stats.get("bytes_accessed")),
    }
    # The profiler counts what a loop's body does for the loop too.
    flops, moved = (
        0.0 if opcode in RUNS_OTHERS else getattr(known, key) if math.isnan(stated) else stated
        for key, stated in figures.items()
    )
    framework_op = label.text("tf_op").rpartition(":")[0]
    named = label.text("name") if "/" in label.text("name") else ""
    return known._replace(
        opcode=opcode,
        flops=flops,
        bytes_accessed=moved,
        scope=known.scope
        or named
        or (framework_op if "XlaModule" not in framework_op else "")
        or None,
        source=known.source or label.text("source") or None,
        shape=known.shape
        or (text[1] if text else label.text("shape_with_layout") or label.text("shape"))
        or None,
    )


def _figure(value: object) -> float:
    """Chrome traces have numbers as strings. XLA gives -1 for what it cannot count."""
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if 0 <= number < math.inf else math.nan
