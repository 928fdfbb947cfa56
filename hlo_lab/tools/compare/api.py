"""`compare` and `load_run`."""

import os
from collections.abc import Sequence

from hlo_lab.backends.arguments import Constants
from hlo_lab.backends.protocol import On, RunOptions, SavedBackend, backend_of
from hlo_lab.backends.result import Run
from hlo_lab.backends.saved_runs import is_saved_run, read_run
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import shorten
from hlo_lab.tools.compare import result
from hlo_lab.tools.compare.survey import Live, Survey, survey
from hlo_lab.tools.load.api import Loadable
from hlo_lab.tools.run.api import DEFAULT_TIMEOUT, Inputs, load_to_run, require_run_options
from hlo_lab.tools.scan.api import scan
from hlo_lab.tools.scan.result import Dump
from hlo_lab.values.tolerance import Tolerance


def compare(
    source: Loadable | Run,
    inputs: Inputs = None,
    *,
    on: Sequence[On] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    seed: int = 0,
    check: bool = True,
    constants: Constants = None,
) -> result.Comparison | Survey:
    """Runs a module on two or more backends with the same inputs, and measures how they differ.

    The result has `.equal`, `.rounding`, `.to_frame()`, and the figures `.table()`, `.heat_maps()`
    and `.histogram()`. A backend that fails is a row of it. The other arguments are those of `run`,
    and each backend has the whole `timeout`, so that one which hangs does not fail the others.

    Args:
        source: A module, or anything that `load` takes. A saved run brings its module, and is one
            of the backends. A folder, or a scan of several modules, gives a row for each module.
        on: The backends, with the baseline first; the reference and the CPU by default. Each is
            what `run` takes, or a saved run or its path, which also sets the inputs.
        rtol: With `atol`, a float agrees if it is within `atol + rtol * |baseline|`. Both follow
            the element type by default. Integers take only `atol`, which is 0 by default.

    Raises:
        HloLabError: The module or an input is wrong, or a saved run is of another module or inputs.
    """
    tolerance = Tolerance(rtol, atol)
    require_run_options(timeout, seed)
    settings = RunOptions(timeout, int(seed), check)
    if isinstance(source, str | os.PathLike) and is_saved_run(source):
        source = read_run(source)
    chosen = _chosen(on, source if isinstance(source, Run) else None)
    if isinstance(source, Run):
        assert source.module
        source = source.module
    elif inputs is None and _holds_many(source):
        return _survey(scan(source), chosen, tolerance, settings, constants)

    with Deadline(timeout).applied():
        module, inputs = load_to_run(source, inputs, timeout, seed)
    opened = [backend_of(each, settings) for each in chosen]
    saved = [each for each in opened if isinstance(each, SavedBackend)]
    settings = _as_saved(module, saved, settings, constants)
    backends = [
        backend_of(x, settings) if y.is_live else y for x, y in zip(chosen, opened, strict=True)
    ]
    return result.compare(module, inputs, backends, tolerance, settings)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Reads what `Run.save` or `hlo-lab run --save` wrote.

    The run also has `.module`, `.details` (device and versions) and `.values` (by instruction).
    """
    if not isinstance(path, str | os.PathLike):
        raise HloLabError(f"Expected the path of a saved run, but got {type(path).__name__}.")
    return read_run(path)


def _chosen(on: Sequence[On] | None, own: Run | None) -> list[On]:
    if on is None:
        on = ["cpu"] if own else ["reference", "cpu"]
    if not isinstance(on, list | tuple) or len(on) < (1 if own else 2):
        found = shorten(repr(on), 80)
        raise HloLabError(
            f'on= takes two or more backends, as in ["reference", "cpu"], not {found}.'
        )
    return [*on, own] if own and not any(each is own for each in on) else list(on)


def _holds_many(source: Loadable) -> bool:
    if isinstance(source, Dump):
        return source._contents.is_folder or len(source.modules) > 1
    if not isinstance(source, str | os.PathLike):
        return False
    return os.path.isdir(os.path.expanduser(source))  # noqa: PTH111, PTH112 (these never raise)


def _as_saved(
    module: Module, saved: Sequence[SavedBackend], settings: RunOptions, constants: Constants
) -> RunOptions:
    """A saved run's constants hold for all, even where others were to be invented."""
    if not saved:
        return settings.with_constants(module, constants)
    first = saved[0].run(module, None)
    settings = RunOptions(settings.timeout, first.seed, settings.check)
    is_given = constants is not None and not (isinstance(constants, str) and constants == "random")
    settings = settings.with_constants(module, constants if is_given else first.constants)
    for each in saved:
        each.require_constants(settings.constants_in(module) or {})
    return settings


def _survey(
    dump: Dump, on: Sequence[On], tolerance: Tolerance, settings: RunOptions, constants: Constants
) -> Survey:
    live = [x for x in on if isinstance(x, Live) and backend_of(x, settings).is_live]
    if len(live) < len(on):
        raise HloLabError(f"A saved run is of one module: choose it from {dump.name} with hl.load.")
    if constants is not None and constants != "random":
        raise HloLabError(
            f"The elided constants in {dump.name} are invented: leave constants= out."
        )
    if not (candidates := dump._contents.candidates):
        raise HloLabError(f"Found no module in {dump.name}.")
    notes = tuple(each.headline for each in dump.findings if each.severity != "note")
    return Survey(
        dump.name, candidates, tuple(survey(candidates, live, tolerance, settings)), notes
    )
