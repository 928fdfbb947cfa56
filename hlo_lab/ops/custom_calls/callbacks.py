"""The custom-calls by which a JAX program calls back into Python."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from hlo_lab.ir.shapes import ArrayShape, Shape
from hlo_lab.ir.tuple_tree import flatten, unflatten
from hlo_lab.ops.op import Example, Machine, Work, target
from hlo_lab.ops.opcodes.custom_call import CustomCall
from hlo_lab.ops.phrases import series
from hlo_lab.ops.rules import shown

_T = TypeVar("_T")
_FORMS = ("ffi_python", "ffi_partitioned_python", "python", "buffer_python")
CALLBACK_TARGETS = (
    *(f"xla_{form}_{device}_callback" for form in _FORMS for device in ("cpu", "gpu")),
    "xla_buffer_python_gpu_callback_cmd_buffer",
)
_ONE_DEVICE = re.compile(r"maximal device=(\d{1,6})")


@target(*CALLBACK_TARGETS)
class PythonCallback(CustomCall):
    """Calls a Python function on the host, for `jax.debug.print`, `pure_callback`, `io_callback`
    and the like. The module holds only the function's index, so a dump has lost the function."""

    examples = (
        Example(
            'print = () custom-call(x), custom_call_target="xla_ffi_python_cpu_callback", '
            "custom_call_has_side_effect=true, api_version=API_VERSION_TYPED_FFI, "
            "backend_config={index = 0 : ui64}\nf32[2] negate(x)",
            x=[1, 2],
            gives=[-1, -2],
        ),
    )

    @property
    def index(self) -> int | None:
        """Which of the program's functions it calls. Before 2025, JAX gave an address instead."""
        found = self.config.get("index") if isinstance(self.config, dict) else self.config
        if isinstance(found, bytes) and found.isdigit() and len(found) <= 20:
            return int(found)
        return found if isinstance(found, int) and found >= 0 else None

    @property
    def key(self) -> str:
        """The name under which a function is registered for this callback alone."""
        return self.custom_call_target + ("" if self.index is None else f"[{self.index}]")

    @property
    def results(self) -> list[ArrayShape]:
        """The arrays that the function returns."""
        return [leaf for leaf in self.shape.leaves() if not leaf.is_token]

    @property
    def arguments(self) -> list[ArrayShape]:
        """The arrays that the function gets."""
        leaves = (leaf for shape in self.passed(self.operands) for leaf in shape.leaves())
        return [leaf for leaf in leaves if not leaf.is_token]

    @property
    def is_effect(self) -> bool:
        """Whether calling it does more than give a value."""
        return self.attributes.get("custom_call_has_side_effect") == "true" or not self.results

    @property
    def is_ordered(self) -> bool:
        """Whether a token keeps it in order with others."""
        return ArrayShape("token") in self.operands

    @property
    def is_partitioned(self) -> bool:
        """Whether each device calls it with its own shard of a global array."""
        return "partitioned" in self.custom_call_target

    @property
    def partition(self) -> int | None:
        """The one partition that calls it, or None if each does."""
        found = _ONE_DEVICE.search(self.attributes.get("sharding", ""))
        return int(found[1]) if found else None

    def passed(self, operands: Sequence[_T]) -> Sequence[_T]:
        """The operands without the function's address, which the oldest targets take first."""
        return operands[1:] if self.custom_call_target.startswith("xla_python_") else operands

    def evaluate(self, machine: Machine, *values: Any) -> Any:
        arrays = [x for x in flatten(tuple(self.passed(values))) if x is not None]
        return with_tokens(self.shape, machine.call_back(arrays))

    def work(self) -> Work:
        """The device does no arithmetic."""
        return Work()

    def describe(self, *names: Any, **_: Any) -> str:
        pairs = zip(self.passed(names), self.passed(self.operands), strict=True)
        given = [name for name, shape in pairs if shape != ArrayShape("token")]
        which = "a Python function" if self.index is None else f"Python function {self.index}"
        purpose = f"for {shown(*self.results)}" if self.results else "only for its effect"
        return f"Calls {which} on the host with {series(given) if given else 'nothing'}, {purpose}."


def with_tokens(shape: Shape, arrays: Iterable[Any]) -> Any:
    """A value of the shape from its arrays, with None for each token."""
    remaining = iter(arrays)
    return unflatten(shape, (None if x.is_token else next(remaining) for x in shape.leaves()))
