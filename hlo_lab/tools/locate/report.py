"""How a `Location` is shown: in words, as a table, and painted on the graph."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, listing, shorten
from hlo_lab.legacy.markup import code, escape, table, title
from hlo_lab.report.tables import MAX, with_origin
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.diff.page import notes
from hlo_lab.tools.locate.result import Location
from hlo_lab.tools.locate.symptom import UNEQUAL, Reading

if TYPE_CHECKING:
    import pandas as pd

    from hlo_lab.viewer.explorer.session import Session

_MOST_NODES, _WIDTH = 3_000, 160
_ROUNDING_ULPS = 4
_SIZE = "error ÷ tolerance"


def heading(found: Location) -> str:
    first, second = found.backends
    return f"{found.name}: {second} parts from {first} at {named(found, found.instruction)}"


def named(found: Location, name: str) -> str:
    return f"{name} ({found.module[name].opcode})"


def text(found: Location) -> str:
    lines = [heading(found)]
    for role, name, sentences in _roles(found):
        lines += [f"  {role}: {_written(found, name)}", *(f"    {each}" for each in sentences)]
    return "\n".join([*lines, *(f"  {each}" for each in _closing(found))])


def summary(found: Location) -> str:
    rows = (
        [escape(role), code(_written(found, name)) + "<br>".join(map(escape, sentences))]
        for role, name, sentences in _roles(found)
    )
    return title(heading(found)) + table(["role", "instruction"], rows) + notes(_closing(found))


def html(found: Location) -> str:
    from hlo_lab.report import palette
    from hlo_lab.viewer.explorer import page
    from hlo_lab.viewer.graph import svg

    try:
        painted = session(found)
        painted.subject.check()
        picture = svg.to_svg(painted.drawing, palette.colours("light"), painted.marks)
        whole = page.to_page(painted, ("details",), "auto", _MOST_NODES, is_packed=True)
    except HloLabError as error:
        return summary(found) + notes((f"It could not be drawn. {error}",))
    return summary(found) + page.embedded(whole, picture)


def session(found: Location) -> Session:
    """The graph, opened at the instruction, with an overlay of errors and one of roles."""
    import pandas as pd

    from hlo_lab.viewer.explorer.session import Session
    from hlo_lab.viewer.explorer.subject import Subject

    module = found.module
    opened = {module.find(name)[0].name for name in found.errors}
    # A caller counts the roles inside it, so its own would be counted twice.
    names = [x for x in found.errors if opened.isdisjoint(name for _, name in module[x].calls)]
    painted = Session(Subject(module))
    painted.set("overlay", pd.Series({x: role_of(found, x) for x in names}, name="role"))
    sizes = [(name, _tolerances(reading)) for name, reading in found.errors.items()]
    errors = with_origin(pd.DataFrame(sizes, columns=["instruction", _SIZE]), {_SIZE: MAX})
    painted.set("overlay", errors.set_index("instruction")[_SIZE])
    painted.select(found.instruction)
    return painted


def role_of(found: Location, name: str) -> str:
    if name in (found.instruction, found.amplifier):
        return "creates" if name == found.instruction else "amplifies"
    size = found.errors[name].size
    return "differs" if size > 1 else "within tolerance" if size else "same"


def rows(found: Location) -> Iterator[dict[str, Any]]:
    module = found.module
    for owner, each in module.walk():
        if (name := module.label(owner, each.name)) in found.errors:
            error = found.errors[name].error
            yield {
                "instruction": name,
                "opcode": each.opcode,
                "role": role_of(found, name),
                "tolerances": _tolerances(found.errors[name]),
                **{key: getattr(error, key) for key in ("absolute", "relative", "ulps")},
                **{key: getattr(error, key) for key in ("mismatches", "nan_mismatches")},
            }


def frame(found: Location) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(list(rows(found)))


def _tolerances(reading: Reading) -> float:
    return math.inf if reading.size >= UNEQUAL else reading.size


def _roles(found: Location) -> Iterator[tuple[str, str, list[str]]]:
    own = found.errors[found.instruction]
    said = [*_whereabouts(found), _size(found, own), *_company(found)]
    if own.size <= 1:
        is_small = own.error.ulps <= _ROUNDING_ULPS
        said.append("That is ordinary rounding." if is_small else "That is within the tolerance.")
    yield "creator", found.instruction, said
    if found.amplifier:
        grown = found.errors[found.amplifier]
        makes = (
            "turns it into a NaN or an infinity"
            if math.isinf(grown.size)
            else "makes much more of that error"
        )
        yield "amplifier", found.amplifier, [f"It {makes}.", _size(found, grown)]


def _whereabouts(found: Location) -> Iterator[str]:
    if found.within:
        callers = (
            f"{name} ({found.module[name].opcode}{f', turn {turn:,}' if turn else ''})"
            for name, turn in found.within
        )
        yield f"It is inside {' › '.join(callers)}."


def _size(found: Location, reading: Reading) -> str:
    error = reading.error
    if error.incomparable:
        return f"Its real size differs: {error.incomparable}."
    if not error.worst:
        return "Its own value was not seen to differ."
    worst, (first, second) = error.worst[0], found.backends
    element = f"Element {list(worst.position)}" if worst.position else "It"
    values = f"{_number(worst.expected)} on {first} and {_number(worst.actual)} on {second}"
    beyond = f"; {error.mismatches:,} of {error.elements:,} beyond tolerance"
    return f"{element} is {values}{beyond if error.mismatches else ''}."


def _number(value: complex) -> str:
    """With the digits that tell it from its neighbours, and no more."""
    is_narrow = isinstance(value, float) and abs(value) < 3e38 and float(np.float32(value)) == value
    return f"{value:.9g}" if is_narrow else str(value)


def _company(found: Location) -> Iterator[str]:
    if found.together_with:
        yield (
            "Alone, on equal operands, it agrees. It differs when it is compiled together with "
            f"{listing(found.together_with, 5)}."
        )
    elif found.together_with is not None:
        yield "It differs by itself, on equal operands."


def _closing(found: Location) -> tuple[str, ...]:
    return (*found.notes, f"It took {count(found.compiles, 'compile')}.")


def _written(found: Location, name: str) -> str:
    each = found.module[name]
    plain = replace(each, attributes=each.attributes.without("metadata", "backend_config"))
    places = [f"line {each.line}"] * bool(each.line) + [str(each.source)] * bool(each.source)
    return shorten(to_text(plain).replace("\n", " "), _WIDTH) + f"  ({', '.join(places)})" * bool(
        places
    )
