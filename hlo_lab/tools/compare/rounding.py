"""Whether rounding explains a difference: each side against the reference at other precisions."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from hlo_lab.backends.protocol import ReferenceBackend
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.result import Run
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ArrayShape, BufferShape, Shape, TupleShape
from hlo_lab.ir.wording import shorten
from hlo_lab.legacy.display import Presented
from hlo_lab.ops.numerics import converted
from hlo_lab.report.progress import progress
from hlo_lab.transforms.driver import Emitter, Scope, fresh_names, rewrite, rule
from hlo_lab.transforms.runnable import runnable
from hlo_lab.values.convert import PerDevice, leaves_of
from hlo_lab.values.dtypes import Array, dtype_of, element_type_of, widened
from hlo_lab.values.literals import from_literal, to_literal
from hlo_lab.values.tolerance import Tolerance, chunks, gaps, measure

if TYPE_CHECKING:
    from hlo_lab.tools.compare.result import Comparison, Side


# A module at another precision, for the reference interpreter.


MANTISSA_BITS = {"bf16": 7, "TF32": 10}

# A float of 8 bits or fewer is quantisation that the program asks for, so it stays.
_WIDER = {"f16": "f64", "bf16": "f64", "f32": "f64", "c64": "c128"}
_READS_BITS = ("bitcast-convert", "bitcast", "stochastic-convert")
_PRODUCTS = ("dot", "dot-general", "ragged-dot", "convolution", "custom-call")
_LIBRARY_PRODUCTS = ("__cublas$gemm", "__cublas$lt$matmul", "__cudnn$conv")
_FULL_PRECISION = re.compile(r"highest|dot_f32_f32_f32|_x[369]\b", re.IGNORECASE)


def in_float64(module: Module) -> Module:
    """Every float is an f64, and constants keep the values that they had in their own types."""
    fresh, definitions = fresh_names(module), []
    for computation in module.definitions:
        emitter = Emitter(fresh)
        for each in computation.instructions:
            emitter.instructions.append(_widened(each, computation, emitter))
        definitions.append(replace(computation, instructions=tuple(emitter.instructions)))
    header = module.attributes.without("entry_computation_layout")
    return replace(module, definitions=tuple(definitions), attributes=header, inputs=None)


def widened_value(value: Any) -> Any:
    """An input or a constant for the module that `in_float64` gives."""
    if isinstance(value, PerDevice):
        return PerDevice(map(widened_value, value.values))
    if isinstance(value, tuple | list):
        return type(value)(map(widened_value, value))
    if value is None or (wider := _WIDER.get(element_type_of(value.dtype))) is None:
        return value
    with np.errstate(invalid="ignore"):
        return value.astype(dtype_of(wider))


def with_rounded_products(module: Module, to: str) -> Module | None:
    """The f32 factors of each product are rounded to bf16 or TF32. None if there is no such one."""

    @rule(*_PRODUCTS)
    def round_factors(each: Instruction, scope: Scope) -> Instruction | None:
        if not _may_round(each):
            return None
        bits = {"exponent_bits": 8, "mantissa_bits": MANTISSA_BITS[to]}
        factors = tuple(
            scope.emit(each, "reduce-precision", shape, name, literal="", **bits)
            if shape.element_type == "f32"
            else name
            for name, shape in zip(each.operands[:2], scope.arrays(each), strict=False)
        )
        if not factors or factors == each.operands[:2]:
            return None
        return replace(each, operands=factors + each.operands[2:])

    done = rewrite(module, [round_factors])
    return done.module if done.changes else None


def _may_round(each: Instruction) -> bool:
    if each.opcode == "custom-call" and not each.custom_call_target.startswith(_LIBRARY_PRODUCTS):
        return False
    return not _FULL_PRECISION.search(each.attributes.without("metadata").text)


def _widened(each: Instruction, owner: Computation, emitter: Emitter) -> Instruction:
    wide = _wide(each.shape)
    operands = [owner.by_name[name] for name in each.operands if each.opcode in _READS_BITS]
    if (
        len({leaf.element_type for x in (each, *operands) for leaf in x.shape.leaves()}) > 1
        and operands
    ):
        narrow = tuple(
            x.name if _wide(x.shape) == x.shape else emitter.emit(each, "convert", x.shape, x.name)
            for x in operands
        )
        result = emitter.emit(each, each.opcode, each.shape, *narrow)
        return Instruction(each.name, "convert", wide, (result,), line=each.line)
    if wide == each.shape:
        return each
    if each.opcode == "constant" and not each.is_elided:
        leaves = leaves_of(from_literal(each.shape, each.literal))
        return replace(each, shape=wide, literal=to_literal(wide, iter(leaves)))
    return replace(each, shape=wide)


def _wide(shape: Shape) -> Shape:
    if isinstance(shape, TupleShape):
        return TupleShape(tuple(map(_wide, shape.elements)))
    if isinstance(shape, BufferShape):
        return BufferShape(_wide(shape.array))
    if isinstance(shape, ArrayShape) and shape.element_type in _WIDER:
        return replace(shape, element_type=_WIDER[shape.element_type])
    return shape


Verdict = Literal["yes", "possibly", "no", "unknown"]

FLOAT64 = "float64"
DECLARED = "the declared types"
_NEAR = 0.25
"""An emulation that leaves less than this share of a side's error accounts for it."""
_ALIKE = 4
"""Two errors within this factor are of one size."""
_SAMPLE = 2**16


class Account(NamedTuple):
    """Of one side, at the elements where the sides differ."""

    backend: str
    distances: Mapping[str, float]
    """The largest absolute error against the reference, at each precision."""
    verdict: Verdict
    reason: str


@dataclass(frozen=True, repr=False, eq=False)
class Rounding(Presented):
    """What `Comparison.rounding` gives."""

    _shown_by = "rounding"
    name: str
    accounts: tuple[Account, ...]
    notes: tuple[str, ...]
    _sources: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        """Whether rounding explains the difference."""
        found = {each.verdict for each in self.accounts}
        order: tuple[Verdict, ...] = ("no", "possibly", "yes")
        return next((each for each in order if each in found), "unknown")

    @property
    def nearest(self) -> str | None:
        """The backend that is nearest to float64, unless there is a tie."""
        ranked = sorted((each.distances[FLOAT64], each.backend) for each in self.accounts)
        return ranked[0][1] if ranked[1:] and ranked[0][0] < ranked[1][0] else None


class _Dispute(NamedTuple):
    """The elements of one output at which some side differs from the baseline."""

    device: int
    output: int
    like: Array
    places: Array | None
    """Flat positions. None where the real sizes differ."""

    def of(self, run: Run) -> Array | None:
        value = run.per_device[self.device][self.output]
        if value is None or self.places is None:
            return value
        return value.reshape(-1)[self.places] if value.shape == self.like.shape else None


def explain(comparison: Comparison, reference: Reference, timeout: float | None) -> Rounding:
    name = comparison.module.name
    if not (disputes := list(_disputes(comparison))):
        return Rounding(name, (), ("No two backends gave different values.",))
    models, notes = _models(comparison, reference, timeout)
    if FLOAT64 not in models:
        return Rounding(name, (), tuple(notes))
    baseline = comparison.baseline
    sides = [x for x in comparison.sides if x.run and (x is baseline or not comparison.agrees(x))]
    accounts = (_account(side, models, disputes, comparison.tolerance) for side in sides)
    return Rounding(name, tuple(accounts), tuple(notes))


def _disputes(comparison: Comparison) -> Iterator[_Dispute]:
    expected = comparison.baseline.run
    for side, device, output, error in comparison.cells:
        assert expected
        assert side.run
        if error.equal or _counts(expected) != _counts(side.run):
            continue
        ours, theirs = (run.per_device[device][output] for run in (expected, side.run))
        if ours is not None and theirs is not None:
            places = None if error.incomparable else _mismatches(ours, theirs, comparison.tolerance)
            yield _Dispute(device, output, ours, places)


def _counts(run: Run) -> tuple[int, int]:
    return len(run.per_device), len(run.outputs)


def _mismatches(expected: Array, actual: Array, tolerance: Tolerance) -> Array:
    return np.concatenate(
        [
            start + np.flatnonzero(gaps(a, b, tolerance).beyond)
            for start, a, b in chunks(expected, actual)
        ]
    )


def _models(
    comparison: Comparison, reference: Reference, timeout: float | None
) -> tuple[dict[str, Run], list[str]]:
    settings, inputs = replace(comparison.settings, timeout=timeout), comparison.inputs
    expected = comparison.baseline.run
    assert expected
    module = runnable(comparison.module, check=False).module
    wide = {key: widened_value(x) for key, x in settings.constants.items()}
    jobs = {
        FLOAT64: (
            in_float64(module),
            widened_value(inputs),
            replace(settings, constants=wide),
        ),
        DECLARED: (module, inputs, settings),
    }
    for to in MANTISSA_BITS:
        if rounded := with_rounded_products(module, to):
            jobs[f"{to} matmul inputs (emulation)"] = rounded, inputs, settings
    known = [x.run for x in comparison.sides if x.run and isinstance(x.backend, ReferenceBackend)]
    if len(expected.per_device) > 1:
        reference = replace(reference, devices=len(expected.per_device))

    models, notes = {}, []
    with progress("rounding", len(jobs)) as step:
        for label, (variant, values, own) in jobs.items():
            try:
                is_known = label == DECLARED and known
                run = (
                    known[0] if is_known else ReferenceBackend(reference, own).run(variant, values)
                )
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
    side: Side, models: Mapping[str, Run], disputes: Sequence[_Dispute], tolerance: Tolerance
) -> Account:
    run = side.run
    assert run
    distances = {
        label: max(_distance(x.of(model), x.of(run)) for x in disputes)
        for label, model in models.items()
    }
    if run is models.get(DECLARED):
        return Account(side.name, distances, "yes", f"rounds each result to {DECLARED}")
    for label, model in models.items():
        if all(_agrees(x.of(model), x.of(run), tolerance) for x in disputes):
            return Account(side.name, distances, "yes", f"agrees with {label}")
    if math.isfinite(error := distances[FLOAT64]):
        for label, model in models.items():
            if all(_is_near(x, run, model, models[FLOAT64]) for x in disputes):
                return Account(side.name, distances, "yes", f"is mostly accounted for by {label}")
        if reason := _likeness(run, error, models, disputes):
            return Account(side.name, distances, "possibly", reason)
    reason = f"is {error:.3g} from float64" if math.isfinite(error) else "is unlike float64"
    return Account(side.name, distances, "no", f"{reason}, which no rounding tried accounts for")


def _likeness(
    run: Run, error: float, models: Mapping[str, Run], disputes: Sequence[_Dispute]
) -> str:
    """Names the most precise model whose own error is large enough."""
    truth = models[FLOAT64]
    errors = {
        label: max(_distance(x.of(truth), x.of(model)) for x in disputes)
        for label, model in models.items()
    }
    for label in sorted(models, key=errors.__getitem__):
        if all(_is_alike(x, run, models[label], truth) for x in disputes):
            if label in (FLOAT64, DECLARED):
                return "errs about as much as ordinary rounding"
            amount = "less than" if _ALIKE * error < errors[label] else "about as much as"
            return f"errs {amount} {label}"
    return ""


def _agrees(model: Array | None, actual: Array | None, tolerance: Tolerance) -> bool:
    if model is None or actual is None:
        return False
    with np.errstate(all="ignore"):
        return measure(converted(model, actual.dtype), actual, tolerance).equal


def _is_near(dispute: _Dispute, run: Run, model: Run, truth: Run) -> bool:
    actual = dispute.of(run)
    return _distance(dispute.of(model), actual) <= _NEAR * _distance(dispute.of(truth), actual)


def _is_alike(dispute: _Dispute, run: Run, model: Run, truth: Run) -> bool:
    """The reference sums in 64 bits, so it does not show what the order of a long sum can do.
    The element type's tolerance, at the output's usual magnitude, stands for that."""
    exact = dispute.of(truth)
    own = _distance(exact, dispute.of(model))
    rtol, _ = Tolerance().of(element_type_of(dispute.like.dtype))
    sample = widened(dispute.like.reshape(-1)[:: 1 + dispute.like.size // _SAMPLE])
    sizes = np.abs(sample[np.isfinite(sample)])
    allowed = rtol * float(np.median(sizes)) if rtol and sizes.size else 0.0
    if math.isfinite(own):
        allowed = max(allowed, _ALIKE * own)
    return _distance(exact, dispute.of(run)) <= allowed


def _distance(first: Array | None, second: Array | None) -> float:
    if first is None or second is None or first.shape != second.shape:
        return math.inf
    found = (
        gaps(widened(a), widened(b), Tolerance()).absolute for _, a, b in chunks(first, second)
    )
    return max((float(each.max()) for each in found), default=0.0)
