"""Runs many parts of one long module on the reference, which checks and plans it only once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hlo_lab.backends.protocol import ReferenceBackend
from hlo_lab.backends.reference.interpreter import Interpreter
from hlo_lab.backends.reference.plan import Failure, Plan, Planner, Step
from hlo_lab.backends.reference.run import Prepared
from hlo_lab.backends.reference.settings import Limits
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Instruction
from hlo_lab.ir.shapes import TupleShape
from hlo_lab.ops.table import bind
from hlo_lab.tools.locate.cases import Case, Values
from hlo_lab.values.convert import map_inputs
from hlo_lab.values.dtypes import Value


class Parts:
    """A module of static shapes, of which any values can be computed from any others."""

    def __init__(self, backend: ReferenceBackend, case: Case) -> None:
        self.module = case.module
        on, options = backend.reference, backend.options
        self._prepared = Prepared(case.module, case.inputs, on, options, Deadline(None))
        self._planner = Planner(self._prepared.module, keeps_dead=False)

    def values(
        self, backend: ReferenceBackend, names: Sequence[str], given: Values
    ) -> Values | None:
        """The values of these instructions, where `given` includes the parameters.

        None if that takes a run of its own: for several devices, or to word a failure.
        """
        if self._prepared.devices > 1:
            return None
        on, setting = backend.reference, self._prepared.setting(self._planner)
        setting.limits = Limits(on.max_steps, on.max_bytes, Deadline(backend.options.timeout))
        try:
            if not (plan := self._plan(names, given)):
                return None
            with np.errstate(all="ignore"):
                found = Interpreter(setting).follow(plan, [given[x] for x in plan.parameters])
        except Failure as failure:
            if failure.is_overdue:
                raise HloLabError(f"{failure.place[1].name} {failure}") from None
            return None
        return {name: map_inputs(value, _whole) for name, value in zip(names, found, strict=True)}

    def _plan(self, names: Sequence[str], given: Values) -> Plan | None:
        entry = self._prepared.module.entry
        needed, steps = set(names), list[Step]()
        for step in reversed(self._planner.plan(entry).steps):
            if (name := step.instruction.name) in needed and name not in given:
                steps.append(replace(step, frees=tuple(set(step.operands) - needed)))
                needed.update(step.operands)
        parameters = needed.difference(step.instruction.name for step in steps)
        if not parameters.issubset(given):
            return None
        shapes = [entry.by_name[name].shape for name in names]
        root = Instruction("", "tuple", TupleShape(tuple(shapes)), tuple(names))
        op = bind(root, shapes, {})
        assert op
        last = Step(entry, root, op, op.evaluate, False, root.operands, None)
        return Plan(tuple(parameters), [*reversed(steps), last], root.name, entry)


def _whole(leaf: Any) -> Value:
    """The interpreter's array may be a view, which repeats one element."""
    return None if leaf is None else np.asarray(leaf, order="C")
