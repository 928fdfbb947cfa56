"""`diff` and `passes`."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING

from hlo_lab.inputs.contents import Contents
from hlo_lab.ir.deadlines import timed
from hlo_lab.ir.errors import HloLabError
from hlo_lab.tools.diff import result
from hlo_lab.tools.load.api import Loadable, load, open_source
from hlo_lab.tools.scan.result import Dump

if TYPE_CHECKING:
    from hlo_lab.backends.arguments import Constants
    from hlo_lab.backends.xla.settings import Xla
    from hlo_lab.tools.passes.result import Passes


def diff(before: Loadable, after: Loadable) -> result.Diff:
    """Matches two modules by structure. Names, order and metadata are no change.

    The result has `.added`, `.removed` and `.changed`, which are names of instructions; `.edits`,
    which says what differs in each changed one; and `.equal`.
    """
    return result.diff(load(before).ir, load(after).ir)


@timed
def passes(
    source: Loadable,
    *,
    on: str | Xla | None = None,
    name: str | None = None,
    index: int | None = None,
    timeout: float | None = 600.0,
    seed: int = 0,
    check: bool = True,
    constants: Constants = None,
) -> Passes:
    """A snapshot of a module after each compiler pass, from a compile or from a dump folder.

    Each snapshot has `.name`, `.pipeline`, `.changed`, `.module` and `.diff`. The other arguments
    are those of `run`.

    Args:
        source: A dump folder; or a module, or anything else that `load` takes, to compile.
        on: "cpu" (the default), "gpu", "tpu" or an `Xla`. With a folder, it compiles a module of
            the folder and does not read its snapshots.
        name: Among a folder's compiles, the module's name or `module_0012`. Otherwise as in `load`.
        index: Among a folder's compiles, the place of one. Otherwise as in `load`.
    """
    from hlo_lab.backends.xla.settings import Xla
    from hlo_lab.inputs.dumps import dumping
    from hlo_lab.tools.run.api import load_to_run

    if on is None and (folder := _folder(source)):
        return replace(dumping.passes_in(folder, name, index), _sources=(folder.name,))
    if not isinstance(on, str | Xla | None) or on == "reference":
        raise HloLabError(
            f'Only XLA has passes: on= takes "cpu", "gpu", "tpu" or an hl.Xla, not {on!r}.'
        )
    module, _ = load_to_run(load(source, name=name, index=index).ir, None, timeout, seed)
    xla = on if isinstance(on, Xla) else Xla(on or "cpu")
    found = dumping.passes_of(
        module, xla, timeout=timeout, seed=int(seed), check=check, constants=constants
    )
    return replace(found, _sources=(module.document.path,))


def _folder(source: Loadable) -> Contents | None:
    is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(os.path.expanduser(source))  # noqa: PTH111, PTH112
    opened = open_source(source, None) if is_folder or isinstance(source, Dump) else None
    return opened if isinstance(opened, Contents) and opened.is_folder else None
