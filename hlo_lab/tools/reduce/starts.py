"""The case and the failure that shrinking starts from."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from hlo_lab.backends.protocol import Backend, ReferenceBackend, RunOptions, XlaBackend
from hlo_lab.ir import deadlines
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.tools.compare.result import Comparison
from hlo_lab.tools.locate.cases import case_of
from hlo_lab.tools.locate.pair import Pair, Step, disagreeing, is_absent
from hlo_lab.tools.reduce import stand_ins
from hlo_lab.tools.reduce.failures import Crash, Mismatch, Predicate
from hlo_lab.tools.reduce.shrinker import Found
from hlo_lab.transforms.runnable import judge


class Start(NamedTuple):
    """What is known of a failure at once, and the slow work that makes a case of it."""

    original: Module
    inputs: object
    description: str
    prepare: Callable[[], Found]


def of_comparison(comparison: Comparison, step: Step) -> Start:
    """A crash goes before a mismatch."""
    module, inputs = comparison.module, comparison.inputs
    for side in sorted(comparison.sides, key=is_absent):
        if side.failure and not (is_absent(side) and _has_mismatch(comparison)):
            return _of_crash(module, inputs, side.backend, side.failure, comparison.settings)

    def prepare() -> Found:
        if saved := next((x for x in disagreeing(comparison) if not x.backend.is_live), None):
            raise HloLabError(
                f"{saved.name} is a saved run, which cannot run a smaller module. "
                "Run `hlo-lab reduce` on the machine that made it."
            )
        pair = Pair(comparison, step)
        return Found(pair.case, Mismatch(pair))

    return Start(module, inputs, "the backends' results have not been measured yet", prepare)


def of_error(error: BackendError) -> Start:
    match getattr(error, "attempt", None):
        case (Module() as module, inputs, XlaBackend() | ReferenceBackend() as backend):
            return _of_crash(module, inputs, backend, error, backend.settings)
    raise HloLabError(
        "This error does not have its module: only one that hl.run raised does. "
        "For a backend that failed in a comparison, pass the comparison."
    )


def of_predicate(module: Module, inputs: object, test: Callable[..., object]) -> Start:
    """The module may be invalid, and its elided constants are invented."""
    prepare = partial(_where_it_holds, module, inputs, Predicate(test))
    return Start(module, inputs, "the predicate has not answered yet", prepare)


def _where_it_holds(module: Module, inputs: object, failure: Predicate) -> Found:
    settings = RunOptions(check=not judge(module).errors).with_constants(module, "random")
    shapes = {parameter.name: parameter.shape for parameter in module.entry.parameters}
    is_quicker = inputs is None and module.inputs is None and stand_ins.are_large(shapes.values())
    for made_up in [stand_ins.values_for(shapes), None] if is_quicker else [None]:
        case = case_of(module, inputs, settings, made_up)
        deadlines.check()
        if failure.ask(case.module, case.inputs):
            return Found(case, failure)
    raise HloLabError(
        f"The predicate is false of {module.name} itself, so there is nothing to shrink. It has to "
        "be true of a module that fails. It sees today's HLO, with elided constants invented."
    )


def _has_mismatch(comparison: Comparison) -> bool:
    return any(not cell.error.equal for cell in comparison.cells)


def _of_crash(
    module: Module, inputs: object, backend: Backend, error: BackendError, settings: RunOptions
) -> Start:
    if error.stage == "start":
        raise HloLabError(
            f"{backend.name} did not start, which no module is to blame for.\n{error}"
        )

    def prepare() -> Found:
        shapes = {parameter.name: parameter.shape for parameter in module.entry.parameters}
        # What fails before it runs does so on any inputs.
        is_free = inputs is None and module.inputs is None and error.stage != "execute"
        is_quicker = is_free and stand_ins.are_large(shapes.values())
        made_up = stand_ins.values_for(shapes) if is_quicker else None
        return Found(case_of(module, inputs, settings, made_up), Crash(module, backend, error))

    return Start(module, inputs, str(error), prepare)
