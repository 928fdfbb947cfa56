"""`hl.diff`."""

from hlo_lab.tools.diff import result
from hlo_lab.tools.load.api import Args, Kwargs, Loadable, load


def diff(
    before: Loadable, after: Loadable, *, args: Args = None, kwargs: Kwargs = None
) -> result.Diff:
    """Matches two modules by structure. Names, order and metadata are no change.

    The result has `.added`, `.removed` and `.changed`, which are names of instructions; `.edits`,
    which says what differs in each changed one; and `.equal`.
    """
    return result.diff(
        load(before, args=args, kwargs=kwargs).ir, load(after, args=args, kwargs=kwargs).ir
    )
