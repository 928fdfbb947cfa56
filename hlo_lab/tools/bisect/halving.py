"""Searches by halves for the passes without which a failure is gone."""

from collections.abc import Callable, Iterator, Sequence

from hlo_lab.tools.bisect.result import Outcome

Test = Callable[[Sequence[str]], Outcome]
"""What becomes of the failure without these passes. It is asked the same more than once."""

VITAL = ("layout-assignment", "copy-insertion", "fusion-wrapper", "flatten-call-graph")
"""XLA seldom survives without these, so they are tried last."""
_FEW = 3


def cure_among(names: Sequence[str], test: Test, is_thorough: bool) -> list[str]:
    """Passes that remove the failure, none of which can be left out. Earlier names are preferred.

    Disabling one pass can bring another into play, so a failure that stays without a whole group
    may yet go without one of its members. `is_thorough` tries each before it gives up.
    """
    spare: list[str] = []
    for group in _groups(list(names), test):
        if test(group) == "gone":
            return fewest(group, test)
        spare += group
    if len(spare) > 1 and test(spare) == "gone":
        return fewest(spare, test)
    singles = names if is_thorough else ()
    return next(([name] for name in singles if test([name]) == "gone"), [])


def _groups(names: list[str], test: Test) -> Iterator[list[str]]:
    """Splits the passes into groups that XLA can do without, and leaves out those that it needs."""
    if len(names) <= _FEW:
        yield from ([name] for name in names if test([name]) != "failed")
    elif test(names) != "failed":
        yield names
    else:
        yield from _groups(names[: len(names) // 2], test)
        yield from _groups(names[len(names) // 2 :], test)


def fewest(names: list[str], test: Test) -> list[str]:
    """Of passes that remove the failure together, those that have to be disabled."""
    while len(names) > 1:
        halves = names[: len(names) // 2], names[len(names) // 2 :]
        if not (enough := next((half for half in halves if test(half) == "gone"), None)):
            break
        names = enough
    for name in names[::-1]:
        fewer = [other for other in names if other != name]
        names = fewer if fewer and test(fewer) == "gone" else names
    return names
