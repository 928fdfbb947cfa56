"""What the definitions of library calls share."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.module import Instruction
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.ir.wording import count, shorten
from hlo_lab.ops.faults import BadAttribute, Invalid, Unsupported
from hlo_lab.ops.numerics import zeros
from hlo_lab.ops.op import Machine, Op, Traffic, data_bytes
from hlo_lab.ops.opcodes.custom_call import CustomCall
from hlo_lab.ops.rounding import Rounds
from hlo_lab.ops.rules import array, shown
from hlo_lab.values.dtypes import Array

ON_GPU = "It needs a GPU. The result is from the definition; docs/custom-calls.md has more."

_O = TypeVar("_O", bound=Op)
_T = TypeVar("_T")


class LibraryCall(CustomCall):
    """A custom-call that takes arrays, and whose result depends on nothing else.

    XLA checks none of its shapes, so a misfit is found when it runs.
    """

    rounds = Rounds.NEVER
    is_pure = True

    def compute(self, machine: Machine, *arrays: Any, **_: Any) -> Sequence[Array | None]:
        """The leading leaves of the result. None, or one left out, is scratch space."""
        raise NotImplementedError

    def evaluate(self, machine: Machine, *values: Any) -> Any:
        if not all(isinstance(value, np.ndarray) for value in values):
            raise self.misfit(f"takes arrays, but has {shown(*self.operands)}")
        try:
            inspect.signature(self.compute).bind(machine, *values)
        except TypeError:
            raise self.misfit(f"does not take {count(len(values), 'operand')}") from None
        found = [*self.compute(machine, *values), *[None] * len(self.leaves)]
        return tuple(map(self._as_leaf, found, self.leaves))

    def _as_leaf(self, value: Array | None, leaf: ArrayShape) -> Array:
        if value is None:
            return np.asarray(zeros(leaf))
        if value.shape != leaf.dimensions:
            given = array(leaf.element_type, value.shape)
            raise self.misfit(f"gives {shown(given)} where {shown(leaf)} is declared")
        return value

    @property
    def leaves(self) -> list[ArrayShape]:
        parts = self.shape.elements if isinstance(self.shape, TupleShape) else (self.shape,)
        arrays = [part for part in parts if isinstance(part, ArrayShape) and not part.is_token]
        if not arrays or len(arrays) < len(parts):
            raise self.misfit(f"gives arrays, but is declared {shown(self.shape)}")
        return arrays

    def misfit(self, what: str) -> Invalid:
        return Invalid(f"calls {self.custom_call_target}, which {what}")

    def unsupported(self, what: str) -> Unsupported:
        return Unsupported(
            f"calls {self.custom_call_target} with {what}, which the reference cannot compute. "
            "Give it a meaning with hl.register_custom_call"
        )

    def option(self, *path: str, default: _T) -> _T:
        """An entry of the config, of the type of `default`. Older dumps have fewer sections and
        write names in camel case, so a section that is absent is passed over."""
        found: Any = self.config if isinstance(self.config, dict) else {}
        for key in path:
            entries = {_plain(name): value for name, value in dict(found).items()}
            found = entries.get(_plain(key), default if key == path[-1] else found)
            if key != path[-1] and not isinstance(found, dict):
                found = {}
        try:
            kind: Any = type(default)
            return cast(_T, kind(map(int, found) if kind is tuple else found))
        except (TypeError, ValueError):
            raise self.misfit(f"cannot have {shorten(repr(found), 60)} as {path[-1]}") from None

    def like(
        self,
        definition: type[_O],
        shape: Shape,
        operands: Sequence[Shape],
        attributes: Mapping[str, object],
    ) -> _O:
        """A plain op that does part of the work, with its shape rule applied."""
        name = self.custom_call_target
        instruction = Instruction(name, name, shape, attributes=Attributes.of(attributes))
        try:
            op = definition(instruction, operands, self.computations)
        except BadAttribute as fault:
            raise self.misfit(str(fault)) from None
        op.checked()
        return op

    def traffic(self) -> Traffic:
        """A last result of bytes, after others, is scratch space."""
        *rest, last = self.leaves
        has_scratch = rest and last.rank == 1 and last.element_type in ("s8", "u8")
        kept = rest if has_scratch else self.leaves
        return super().traffic()._replace(writes=sum(map(data_bytes, kept)))


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


# The functions that cuBLASLt and cuDNN can apply to a result.


def _gelu(x: Array) -> Any:
    """cuBLASLt has the approximation by tanh."""
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


ACTIVATIONS: Mapping[str, Callable[[Array], Any]] = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "gelu": _gelu,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}
