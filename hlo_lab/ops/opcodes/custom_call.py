"""Calls to code outside the module. `ops/library` has the ones whose meaning is known."""

from functools import cached_property
from typing import Any

from hlo_lab.ir.shapes import OmittedShape, Shape
from hlo_lab.ops.backend_config import decoded_config
from hlo_lab.ops.example import Example
from hlo_lab.ops.faults import Unsupported
from hlo_lab.ops.op import Family, Op, Work, define
from hlo_lab.ops.phrases import series
from hlo_lab.ops.rules import shown


@define("custom-call", family=Family.OTHER)
class CustomCall(Op):
    """Calls a function that was registered with XLA under the name `custom_call_target`. XLA takes
    its declared shape on trust."""

    custom_call_target: str
    is_pure = False
    examples = (
        Example(
            'f32[2] custom-call(x), custom_call_target="Sharding", sharding={replicated}',
            x=[1, 2],
            gives=[1, 2],
        ),
    )

    @cached_property
    def config(self) -> dict[str, Any] | bytes:
        return decoded_config(self.attributes.get("backend_config", ""))

    def infer(self, *operands: Shape) -> Shape:
        return self.result if isinstance(self.shape, OmittedShape) else self.shape

    def evaluate(self, *values: Any, **_: Any) -> Any:
        raise Unsupported(
            f"is a custom-call to {self.custom_call_target}, whose meaning is unknown. Give it one "
            f'with hl.register_custom_call("{self.custom_call_target}", function)'
        )

    def work(self) -> Work | None:
        return None

    def describe(self, *names: Any, **_: Any) -> str:
        return f"Calls {self.custom_call_target} on {series(names)}, for {shown(self.shape)}."
