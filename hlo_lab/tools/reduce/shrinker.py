"""Keeps the smallest case that fails, and judges the candidates for it.

Where real values would cost too much, it makes some up. Those of a whole model would take minutes
to draw, so they repeat one row.
"""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from hlo_lab.analysis.verifier import verify
from hlo_lab.backends.generate import QUICKLY_GENERATED, generate
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import ReferenceBackend
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.ir import deadlines
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import ArrayShape, Shape
from hlo_lab.ir.tuple_tree import unflatten
from hlo_lab.ir.wording import count
from hlo_lab.ops import traits
from hlo_lab.ops.op import data_bytes
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.locate.cases import Case, Values
from hlo_lab.tools.locate.pair import Step, run_case
from hlo_lab.tools.reduce.failures import Failure, Found
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array, Value

_CHEAP = traits.PLUMBING | {"broadcast"}
_STEPS = (2**10, 2**13, 2**16, 2**19)
_REFERENCE_SECONDS = 60.0


class Shrinker:
    """The smallest case so far that fails."""

    def __init__(self, case: Case, failure: Failure, step: Step) -> None:
        self.best, self.tries = case, 0
        self.found = Found(case, failure.on(failure.backends))
        """The best case with its failure, which another thread may take at any moment."""
        self._failure, self._step = failure, step
        self._cost, self._most = _cost(case), len(case.module.instructions)
        self._faults = _faults(case)
        self._refused: set[int] = set()
        self._reference = _reference(_STEPS[0])
        self._ends = False

    def start(self) -> None:
        """Counts the reference's steps, so that it can tell a candidate that was made endless."""
        can_run = _has_loop(self.best) and not _is_too_large(self.best)
        for steps in _STEPS if can_run else ():
            self._reference = _reference(steps)
            if self._runs(self.best):
                self._ends = True
                break
        else:
            self._reference = _reference(_STEPS[2] + len(self.best.module.instructions))
        self._guess()

    def offer(self, candidate: Case | None) -> bool:
        """Whether it is smaller and fails too. It is then the best."""
        if is_better := self._takes(candidate):
            self._guess()
        return is_better

    def values(self, case: Case, names: list[str]) -> Values:
        """What the instructions give, or made-up values where the reference cannot say."""
        if names and not _is_too_large(case):
            with contextlib.suppress(HloLabError):
                return case.read(names, run_case(self._reference, case.cut(names)))
        return _made_up({name: case.by_name[name].shape for name in names})

    def _guess(self) -> None:
        with contextlib.suppress(HloLabError):
            any(map(self._takes, self._failure.guesses(self.best, self.values)))

    def _takes(self, candidate: Case | None) -> bool:
        deadlines.check()
        if candidate is None or (cost := _cost(candidate)) >= self._cost:
            return False
        if len(candidate.module.instructions) > self._most:
            return False
        if (key := _fingerprint(candidate)) in self._refused:
            return False
        self._refused.add(key)
        if not _faults(candidate) <= self._faults:
            return False
        if self._ends and _has_loop(candidate) and not self._runs(candidate):
            return False
        deadlines.check()
        self.tries += 1
        holds = self._failure.holds(candidate)
        if holds:
            self.best, self._cost = candidate, cost
            self.found = Found(candidate, self._failure.on(self._failure.backends))
        deadlines.check()
        self._step(count(len(self.best.module.instructions), "instruction"))
        return holds

    def _runs(self, case: Case) -> bool:
        try:
            run_case(self._reference, case)
        except HloLabError:
            return False
        return True


def _reference(steps: int) -> ReferenceBackend:
    return ReferenceBackend(Reference(max_steps=steps), RunOptions(_REFERENCE_SECONDS))


def _cost(case: Case) -> tuple[int, ...]:
    instructions = case.module.instructions
    return (
        sum(instruction.opcode not in _CHEAP for instruction in instructions),
        len(instructions),
        len(instructions) - len(case.values),
        sum(
            leaf.element_count
            for instruction in instructions
            for leaf in instruction.shape.leaves()
        ),
        sum(len(instruction.attributes.text) for instruction in instructions),
    )


def _faults(case: Case) -> set[tuple[str, str]]:
    """A candidate may have those of the original, which can be what makes it fail, and no more."""
    errors = verify(case.module).errors
    return {(error.code, (error.instruction or "").rpartition("/")[2]) for error in errors}


def _is_too_large(case: Case) -> bool:
    """Whether to spare the reference a huge case, whose values are made up anyway."""
    shapes = (parameter.shape for parameter in case.module.entry.parameters)
    return _are_large(shapes) and any(map(_is_repeated, case.inputs))


def _has_loop(case: Case) -> bool:
    return any(instruction.opcode == "while" for instruction in case.module.instructions)


def _fingerprint(case: Case) -> int:
    leaves = (leaf for value in case.inputs for leaf in leaves_of(value) if leaf is not None)
    return hash((to_text(case.module), *(hash(_distinct(leaf).tobytes()) for leaf in leaves)))


def cheap_inputs(module: Module, inputs: object) -> Values | None:
    """Made-up values for the parameters, if none are given and proper ones are slow to draw."""
    shapes = {parameter.name: parameter.shape for parameter in module.entry.parameters}
    is_free = inputs is None and module.inputs is None
    return _made_up(shapes) if is_free and _are_large(shapes.values()) else None


def _are_large(shapes: Iterable[Shape]) -> bool:
    """Whether values for them all would be slow to draw."""
    return sum(map(data_bytes, shapes)) > QUICKLY_GENERATED


def _made_up(shapes: Mapping[str, Shape]) -> Values:
    """A value for each name. If they are large, each array is a view that repeats its first row."""
    repeats = _are_large(shapes.values())
    values = {}
    for number, (name, shape) in enumerate(shapes.items()):
        if repeats:
            leaves = [_repeated(leaf, name, (number, n)) for n, leaf in enumerate(shape.leaves())]
        else:
            leaves = generate(shape, name, 0, (number,))
        values[name] = unflatten(shape, leaves)
    return values


def _is_repeated(value: object) -> bool:
    """Whether any array in it is such a view."""
    arrays = (leaf for leaf in leaves_of(value) if isinstance(leaf, np.ndarray))
    return any(_distinct(array).size < array.size for array in arrays)


def _distinct(array: Array) -> Array:
    """The part of an array that is in memory: one index of each axis along which it repeats."""
    return array[*(slice(None) if stride else slice(1) for stride in array.strides), ...]


def _repeated(shape: ArrayShape, name: str, stream: tuple[int, ...]) -> Value:
    if shape.dynamic or shape.rank < 2:
        return generate(shape, name, 0, stream)[0]
    (row,) = generate(
        replace(shape, dimensions=shape.dimensions[-1:], layout=None), name, 0, stream
    )
    assert row is not None
    return np.broadcast_to(row, shape.dimensions)
