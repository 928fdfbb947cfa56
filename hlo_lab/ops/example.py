"""A small use of an op, with its result. The tests run each on the interpreter and on XLA."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hlo_lab.ir.shapes import ArrayShape

_SHORTHAND = re.compile(r"\b(add|multiply|maximum|minimum|or|and|lt|ge|gt)_(pred|[a-z]+\d+)\b")


class Example:
    """One use of an op, with its inputs and its expected result.

    Args:
        text: An instruction from its shape on. Lines before it define helpers, as `a = …`.
            `add_f32`, `lt_s32` and the like name a computation of two scalars.
        gives: The result, or a tuple of its leaves. `...` stands for a leaf with no promised value,
            and NotImplemented for an op with no kernel. With several devices, a list of those.
        uses: Any other computations.
        given: The inputs, if `text` has the parameters itself.
        devices: The number of replicas.
        not_on_xla: Why XLA on CPU cannot confirm the result, and where it is from instead.
        operands: Each as ("s32", values), or as values of the first type in `text`. The type may be
            a whole shape. With several devices, the values are a list of one for each.
    """

    def __init__(
        self,
        text: str,
        /,
        *,
        gives: Any,
        uses: str = "",
        given: Sequence[Any] = (),
        devices: int = 1,
        not_on_xla: str = "",
        **operands: Any,
    ) -> None:
        self.text, self.gives, self.uses = text.strip(), gives, uses
        self.devices, self.not_on_xla = devices, not_on_xla
        self._operands, self._given = operands, given

    def module_text(self) -> str:
        """The HLO text of a whole module that holds the example."""
        *helpers, root = (line.strip() for line in self.text.split("\n"))
        parameters = (
            f"{name} = {shape} parameter({number})"
            for number, (name, shape, _) in enumerate(self._parameters())
        )
        body = "\n  ".join([*parameters, *helpers, f"ROOT result = {root}"])
        shorthands = dict.fromkeys(_SHORTHAND.findall(self.text + self.uses))
        callees = [_scalar_computation(*shorthand) for shorthand in shorthands]
        callees.append(self.uses.strip())
        header = f", replica_count={self.devices}" if self.devices > 1 else ""
        blocks = [f"HloModule example{header}", *callees, f"ENTRY main {{\n  {body}\n}}\n"]
        return "\n\n".join(filter(None, blocks))

    def inputs(self, device: int = 0) -> list[Any]:
        """The module's inputs on one device."""
        inputs = [*(values for *_, values in self._parameters()), *self._given]
        return [values[device] if self.devices > 1 else values for values in inputs]

    def _parameters(self) -> Iterator[tuple[str, str, Any]]:
        first_type = re.findall(r"(\w+)\[", self.text)[0]
        for name, given in self._operands.items():
            kind, values = given if isinstance(given, tuple) else (first_type, given)
            sizes = np.shape(values)[self.devices > 1 :] if "[" not in kind else ()
            yield name, kind if "[" in kind else str(ArrayShape(kind, sizes)), values


def _scalar_computation(function: str, kind: str) -> str:
    root = f"{kind}[] {function}(a, b)"
    if function in ("lt", "ge", "gt"):
        root = f"pred[] compare(a, b), direction={function.upper()}"
    parameters = f"a = {kind}[] parameter(0)\n  b = {kind}[] parameter(1)"
    return f"{function}_{kind} {{\n  {parameters}\n  ROOT c = {root}\n}}"
