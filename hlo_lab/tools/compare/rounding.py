"""Whether rounding explains a difference: each side against the reference at other precisions."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from hlo_lab.backends.protocol import ReferenceBackend
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.result import Run
from hlo_lab.ir.cloning import fresh_names
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, Shape
from hlo_lab.ir.tuple_tree import map_leaves
from hlo_lab.ir.wording import shorten
from hlo_lab.ops import traits
from hlo_lab.ops.numerics import converted
from hlo_lab.report.blocks import Block, Data, Heading, Notes, Table, Text
from hlo_lab.report.progress import progress
from hlo_lab.report.result import Result
from hlo_lab.tools.run.values import strict
from hlo_lab.transforms.driver import Emitter, Scope, rewrite, rule
from hlo_lab.transforms.runnable import runnable
from hlo_lab.values.convert import leaves_of, map_inputs
from hlo_lab.values.dtypes import Array, Value, dtype_of, element_type_of, widened
from hlo_lab.values.literals import from_literal, to_literal
from hlo_lab.values.tolerance import Tolerance, chunks, gaps, measure

if TYPE_CHECKING:
    import pandas as pd

    from hlo_lab.tools.compare.result import Comparison, Side


Verdict = Literal["yes", "possibly", "no", "unknown"]
_Models = dict[str, Run]
"""The reference's runs, by the name of their precision."""

FLOAT64 = "float64"
DECLARED = "the declared types"
_NEAR = 0.25
"""An emulation that leaves less than this share of a side's error accounts for it."""
_ALIKE = 4
"""Two errors within this factor are of one size."""
_SAMPLE = 2**16
_VERDICTS = {
    "yes": "Rounding explains it.",
    "possibly": "Rounding may explain it.",
    "no": "Rounding, as far as it was tried, does not explain it.",
    "unknown": "Whether rounding explains it is not known.",
}
_EMULATION = "An emulation is the reference with rounded factors, and not a run on a TPU or a GPU."
_MANTISSA_BITS = {"bf16": 7, "TF32": 10}
# A float of 8 bits or fewer is quantisation that the program asks for, so it stays.
_WIDER = {"f16": "f64", "bf16": "f64", "f32": "f64", "c64": "c128"}
_LIBRARY_PRODUCTS = ("__cublas$gemm", "__cublas$lt$matmul", "__cudnn$conv")
_FULL_PRECISION = re.compile(r"highest|dot_f32_f32_f32|_x[369]\b", re.IGNORECASE)


class Account(NamedTuple):
    """How far one side is from each precision, at the elements where the sides differ."""

    backend: str
    distances: Mapping[str, float]
    """The largest absolute error against the reference, at each precision."""
    verdict: Verdict
    reason: str


@dataclass(frozen=True, repr=False, eq=False)
class Rounding(Result):
    """The result of `Comparison.rounding`: whether rounding explains the difference."""

    name: str
    accounts: tuple[Account, ...]
    notes: tuple[str, ...]
    _sources: tuple[str, ...]

    @property
    def verdict(self) -> Verdict:
        """Whether rounding explains the difference."""
        found = {account.verdict for account in self.accounts}
        order: tuple[Verdict, ...] = ("no", "possibly", "yes")
        return next((verdict for verdict in order if verdict in found), "unknown")

    @property
    def nearest(self) -> str | None:
        """The backend that is nearest to float64, unless there is a tie."""
        ranked = sorted((account.distances[FLOAT64], account.backend) for account in self.accounts)
        return ranked[0][1] if len(ranked) > 1 and ranked[0][0] < ranked[1][0] else None

    def _blocks_under(self, margin: str = "", title: str = "") -> Iterator[Block]:
        """Its blocks, for its own report or a comparison's. `margin` starts each line of text."""
        nearest = f" {self.nearest} is nearest to {FLOAT64}." if self.nearest else ""
        yield Heading(f"{margin}{title}{_VERDICTS[self.verdict]}{nearest}")
        headings, rows = ["backend", ""], []
        for backend, distances, _, reason in self.accounts:
            headings[2:] = [f"from {label}" for label in distances]
            sizes = [f"{distance:.3g}" for distance in distances.values()]
            rows.append([backend, reason, *sizes])
            limits = ", ".join(map(" ".join, zip(sizes, headings[2:], strict=True)))
            yield Text(f"{backend} {reason}\n  at most {limits}", len(margin) + 2, only="text")
        yield Table(headings, rows, right=range(2, len(headings)), only="html")
        is_emulated = any("emulation" in label for x in self.accounts for label in x.distances)
        yield Notes([_EMULATION, *self.notes] if is_emulated else self.notes, prefix=f"{margin}  ")

    def _fields(self) -> dict[str, object]:
        """Its JSON form."""
        rows = strict(self._rows())
        return {"verdict": self.verdict, "nearest": self.nearest, "rows": rows, "notes": self.notes}

    def _blocks(self) -> Iterable[Block]:
        return [Data(self._fields), *self._blocks_under(title=f"{self.name}: ")]

    def _rows(self) -> list[dict[str, object]]:
        return [
            {"backend": backend, "verdict": verdict, "reason": reason, **distances}
            for backend, distances, verdict, reason in self.accounts
        ]

    def _table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._rows())

    def _input_paths(self) -> Iterable[str]:
        return self._sources


class _Mismatch(NamedTuple):
    """The elements of one output at which some side differs from the baseline."""

    device: int
    output: int
    like: Array
    places: Array | None
    """Flat positions. None where the real sizes differ."""

    def of(self, run: Run) -> Array | None:
        """A run's values at these elements. None if its real sizes are not the baseline's."""
        value = run.per_device[self.device][self.output]
        if value is None or self.places is None:
            return value
        return value.reshape(-1)[self.places] if value.shape == self.like.shape else None

    def distance(self, first: Run, second: Run) -> float:
        """The largest absolute difference between two runs."""
        ours, theirs = self.of(first), self.of(second)
        if ours is None or theirs is None or ours.shape != theirs.shape:
            return math.inf
        pairs = ((widened(a), widened(b)) for _, a, b in chunks(ours, theirs))
        return max((float(gaps(a, b, Tolerance()).absolute.max()) for a, b in pairs), default=0.0)

    def agrees(self, model: Run, run: Run, tolerance: Tolerance) -> bool:
        """Whether a run is within the tolerance of a model, in the run's own type."""
        expected, actual = self.of(model), self.of(run)
        if expected is None or actual is None:
            return False
        with np.errstate(all="ignore"):
            return measure(converted(expected, actual.dtype), actual, tolerance).equal


def analyse_rounding(
    comparison: Comparison, reference: Reference, timeout: float | None
) -> Rounding:
    """Runs the reference at other precisions, and measures each side against those runs."""
    name, sources = comparison.name, tuple(comparison._input_paths())
    if not (mismatches := list(_mismatches(comparison))):
        return Rounding(name, (), ("No two backends gave different values.",), sources)
    models, notes = _models(comparison, reference, timeout)
    if FLOAT64 not in models:
        return Rounding(name, (), tuple(notes), sources)
    baseline = comparison.baseline
    sides = [x for x in comparison.sides if x.run and (x is baseline or not comparison.agrees(x))]
    accounts = (_account(side, models, mismatches, comparison.tolerance) for side in sides)
    return Rounding(name, tuple(accounts), tuple(notes), sources)


def _mismatches(comparison: Comparison) -> Iterator[_Mismatch]:
    for side, expected, device, output, error, *_ in comparison.cells:
        assert side.run
        if error.equal or _counts(expected) != _counts(side.run):
            continue
        ours, theirs = (run.per_device[device][output] for run in (expected, side.run))
        if ours is not None and theirs is not None:
            places = None if error.incomparable else _beyond(ours, theirs, comparison.tolerance)
            yield _Mismatch(device, output, ours, places)


def _counts(run: Run) -> tuple[int, int]:
    return len(run.per_device), len(run.outputs)


def _beyond(expected: Array, actual: Array, tolerance: Tolerance) -> Array:
    """The flat positions at which two arrays differ by more than the tolerance."""
    parts = chunks(expected, actual)
    found = [start + np.flatnonzero(gaps(a, b, tolerance).beyond) for start, a, b in parts]
    return np.concatenate(found)


def _models(
    comparison: Comparison, reference: Reference, timeout: float | None
) -> tuple[_Models, list[str]]:
    """Runs the reference at each precision. The notes say where it could not."""
    options, inputs = replace(comparison.options, timeout=timeout), comparison.inputs
    expected = comparison.baseline.run
    assert expected
    module = runnable(comparison.ir_module, check=False).module
    constants = {key: widened_value(x) for key, x in (options.bound_constants or {}).items()}
    wide = in_float64(module), widened_value(inputs), replace(options, bound_constants=constants)
    jobs = {FLOAT64: wide, DECLARED: (module, inputs, options)}
    for to in _MANTISSA_BITS:
        if rounded := _with_rounded_products(module, to):
            jobs[f"{to} matmul inputs (emulation)"] = rounded, inputs, options
    known = [x.run for x in comparison.sides if x.run and isinstance(x.backend, ReferenceBackend)]
    if len(expected.per_device) > 1:
        reference = replace(reference, devices=len(expected.per_device))

    models, notes = {}, []
    with progress("rounding", len(jobs)) as step:
        for label, (variant, values, own) in jobs.items():
            try:
                if label == DECLARED and known:
                    run = known[0]
                else:
                    run = ReferenceBackend(reference, own).run(variant, values)
            except HloLabError as error:
                said = shorten(" ".join(str(error).split("\n")[:2]), 300)
                notes.append(f"The reference could not run with {label}: {said}")
                if label == FLOAT64:
                    break
            else:
                if _counts(run) == _counts(expected):
                    models[label] = run
            step()
    return models, notes


def _account(
    side: Side, models: _Models, mismatches: Sequence[_Mismatch], tolerance: Tolerance
) -> Account:
    run = side.run
    assert run
    distances = _distances(run, models, mismatches)
    if run is models.get(DECLARED):
        return Account(side.name, distances, "yes", f"rounds each result to {DECLARED}")
    for label, model in models.items():
        if all(x.agrees(model, run, tolerance) for x in mismatches):
            return Account(side.name, distances, "yes", f"agrees with {label}")
    truth, error = models[FLOAT64], distances[FLOAT64]
    if math.isfinite(error):
        for label, model in models.items():
            if all(x.distance(model, run) <= _NEAR * x.distance(truth, run) for x in mismatches):
                return Account(side.name, distances, "yes", f"is mostly accounted for by {label}")
        if reason := _likeness(run, error, models, mismatches):
            return Account(side.name, distances, "possibly", reason)
    reason = f"is {error:.3g} from float64" if math.isfinite(error) else "is unlike float64"
    return Account(side.name, distances, "no", f"{reason}, which no rounding tried accounts for")


def _distances(run: Run, models: _Models, mismatches: Sequence[_Mismatch]) -> dict[str, float]:
    return {name: max(x.distance(model, run) for x in mismatches) for name, model in models.items()}


def _likeness(run: Run, error: float, models: _Models, mismatches: Sequence[_Mismatch]) -> str:
    """Names the most precise model whose own error is large enough."""
    truth = models[FLOAT64]
    errors = _distances(truth, models, mismatches)
    for label in sorted(models, key=errors.__getitem__):
        if all(_is_alike(x, run, models[label], truth) for x in mismatches):
            if label in (FLOAT64, DECLARED):
                return "errs about as much as ordinary rounding"
            amount = "less than" if _ALIKE * error < errors[label] else "about as much as"
            return f"errs {amount} {label}"
    return ""


def _is_alike(mismatch: _Mismatch, run: Run, model: Run, truth: Run) -> bool:
    """Whether the run errs no more than the model, or than the order of a long sum can.

    The reference sums in 64 bits, so it does not show what that order does. The element type's
    tolerance, at the output's usual magnitude, stands for that.
    """
    own = mismatch.distance(truth, model)
    rtol, _ = Tolerance().of(element_type_of(mismatch.like.dtype))
    sample = widened(mismatch.like.reshape(-1)[:: 1 + mismatch.like.size // _SAMPLE])
    sizes = np.abs(sample[np.isfinite(sample)])
    allowed = rtol * float(np.median(sizes)) if rtol and sizes.size else 0.0
    if math.isfinite(own):
        allowed = max(allowed, _ALIKE * own)
    return mismatch.distance(truth, run) <= allowed


def in_float64(module: Module) -> Module:
    """The module with every float as an f64. Constants keep the values of their own types."""
    fresh, definitions = fresh_names(module), []
    for computation in module.definitions:
        emitter = Emitter(fresh)
        for instruction in computation.instructions:
            emitter.instructions.append(_widened_instruction(instruction, computation, emitter))
        definitions.append(replace(computation, instructions=tuple(emitter.instructions)))
    header = module.attributes.without("entry_computation_layout")
    return replace(module, definitions=tuple(definitions), attributes=header, inputs=None)


def widened_value(value: Any) -> Any:
    """Widens an input or a constant for the module that `in_float64` gives."""
    return map_inputs(value, _widened_leaf)


def _widened_leaf(value: Value) -> Value:
    if value is None or (wider := _WIDER.get(element_type_of(value.dtype))) is None:
        return value
    with np.errstate(invalid="ignore"):
        return value.astype(dtype_of(wider))


def _with_rounded_products(module: Module, to: str) -> Module | None:
    """The module with each product's f32 factors rounded to bf16 or TF32. None if it has none."""

    @rule(*traits.PRODUCTS, "custom-call")
    def round_factors(product: Instruction, scope: Scope) -> Instruction | None:
        if not _may_round(product):
            return None
        bits = {"exponent_bits": 8, "mantissa_bits": _MANTISSA_BITS[to]}
        factors = tuple(
            scope.emit(product, "reduce-precision", shape, name, literal="", **bits)
            if shape.element_type == "f32"
            else name
            for name, shape in zip(product.operands[:2], scope.arrays(product), strict=False)
        )
        if not factors or factors == product.operands[:2]:
            return None
        return replace(product, operands=factors + product.operands[2:])

    done = rewrite(module, [round_factors])
    return done.module if done.changes else None


def _may_round(product: Instruction) -> bool:
    is_call = product.opcode == "custom-call"
    if is_call and not product.custom_call_target.startswith(_LIBRARY_PRODUCTS):
        return False
    return not _FULL_PRECISION.search(product.attributes.without("metadata").text)


def _widened_instruction(
    instruction: Instruction, owner: Computation, emitter: Emitter
) -> Instruction:
    wide = _wide(instruction.shape)
    reads_bits = instruction.opcode in traits.READS_BITS
    operands = [owner.by_name[name] for name in instruction.operands] if reads_bits else []
    types = {leaf.element_type for x in (instruction, *operands) for leaf in x.shape.leaves()}
    if operands and len(types) > 1:
        narrow = tuple(
            x.name
            if _wide(x.shape) == x.shape
            else emitter.emit(instruction, "convert", x.shape, x.name)
            for x in operands
        )
        result = emitter.emit(instruction, instruction.opcode, instruction.shape, *narrow)
        return Instruction(instruction.name, "convert", wide, (result,), line=instruction.line)
    if wide == instruction.shape:
        return instruction
    if instruction.opcode == "constant" and not instruction.is_elided:
        leaves = leaves_of(from_literal(instruction.shape, instruction.literal))
        return replace(instruction, shape=wide, literal=to_literal(wide, iter(leaves)))
    return replace(instruction, shape=wide)


def _wide(shape: Shape) -> Shape:
    def wider(leaf: ArrayShape) -> Shape:
        element_type = _WIDER.get(leaf.element_type)
        return replace(leaf, element_type=element_type) if element_type else leaf

    return map_leaves(shape, wider)
