"""Renders blocks as HTML, from autoescaped templates: a fragment, a page or a notebook's output.

This is the one place that asks which optional packages are installed.
"""

from __future__ import annotations

import html
import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, cast

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.saving import GENERATOR
from hlo_lab.ir.wording import printable
from hlo_lab.report import assets
from hlo_lab.report.blocks import Block, Data, Section, View, and_more, flattened
from hlo_lab.report.text import by_code, tally, to_text

if TYPE_CHECKING:
    import jinja2
    from markupsafe import Markup

KEY_SCOPE = "hl-keys"
"""The class of an element whose keys `widgets/guard.js` keeps from the notebook."""


def installed(*packages: str) -> bool:
    """Whether all of these can be imported. None of them is."""
    return all(find_spec(package) for package in packages)


def require(package: str, what: str) -> None:
    """Raises if `package` is absent. `what` is the plural that needs it, such as "Figures"."""
    if not installed(package):
        raise HloLabError(f"{what} need {package}, which is not installed: pip install {package}.")


def render(template: str, /, **values: object) -> Markup:
    """Fills a template, named by its path in the package. All but `Markup` is escaped."""
    require("jinja2", "Pages")
    return trusted(_environment().get_template(template).render(values).strip())


def trusted(markup: str) -> Markup:
    """Marks text that we made, and in which the user's text is escaped already, as HTML."""
    require("jinja2", "Pages")
    from markupsafe import Markup

    return Markup(markup)


def script_json(value: object) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


@cache
def _environment() -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(and_more=and_more, by_code=by_code, tally=tally)
    environment.globals.update(generator=trusted(GENERATOR), key_scope=KEY_SCOPE)
    environment.tests["kind"] = lambda block, name: any(
        base.__name__ == name for base in type(block).__mro__
    )
    return environment


def to_html(blocks: Iterable[Block]) -> Markup:
    """The blocks as a fragment of HTML that needs no kernel."""
    return render("report/templates/blocks.html", blocks=_drawable(blocks))


def to_page(name: str, blocks: Iterable[Block]) -> str:
    """The blocks as one HTML file. On a host without Jinja2, it holds their text form."""
    if not installed("jinja2"):
        head = f'<!DOCTYPE html>\n<meta charset="utf-8">\n{GENERATOR}\n'
        return f"{head}<pre>{html.escape(to_text(blocks))}</pre>\n"
    return str(render("report/templates/report.html", name=name, body=to_html(blocks)))


def to_output(blocks: Iterable[Block]) -> dict[str, str]:
    """The blocks as the MIME bundle of a notebook's output that needs no kernel."""
    if not installed("jinja2"):
        return {}
    output = render("report/templates/output.html", body=to_html(blocks), guard="")
    return {"text/html": str(output)}


def guarded(body: Markup) -> str:
    """HTML for a notebook, in which keys are not the notebook's commands, nor in our figures."""
    guard = trusted(assets.script("guard_output.js"))
    return str(render("report/templates/output.html", body=body, guard=guard))


def show(blocks: Iterable[Block]) -> None:
    """Displays the blocks in IPython: the live views as themselves, and the rest as HTML.

    Raises:
        NotImplementedError: No view is live. IPython then shows the result's MIME bundle.
    """
    from IPython.display import display

    blocks = list(blocks)
    if not (shows_html() and installed("jinja2")):
        display({"text/plain": to_text(blocks)}, raw=True)
        return
    drawn = _drawable(blocks)
    if not any(map(_is_live, drawn)):
        raise NotImplementedError
    text = to_text(blocks)
    for is_live, run in groupby(drawn, _is_live):
        if is_live:
            for view in run:
                cast("View", view).show()
        else:
            body = render("report/templates/blocks.html", blocks=list(run))
            display({"text/plain": text, "text/html": guarded(body)}, raw=True)
            text = ""


def shows_html() -> bool:
    """False in IPython's terminal, which takes only text; a figure would open a browser there."""
    from IPython.core.getipython import get_ipython

    formatter = getattr(get_ipython(), "display_formatter", None)
    return formatter is None or "text/html" in formatter.active_types


def _is_live(block: Block) -> bool:
    return isinstance(block, View) and block.is_live


def _drawable(blocks: Iterable[Block]) -> list[Block]:
    """The blocks of a page. Where a view lacks a package, the plain blocks take its place."""
    blocks = list(blocks)
    views = [block for block in flattened(blocks) if isinstance(block, View)]
    is_whole = bool(views) and all(installed(*view.needs) for view in views)

    def drawn(section: Section) -> Section:
        is_open = not is_whole if section.is_open == "plain" else section.is_open
        return replace(section, blocks=kept(section.blocks), is_open=is_open)

    def kept(some: Iterable[Block]) -> list[Block]:
        return [
            drawn(block) if isinstance(block, Section) else block
            for block in some
            if block.only != "text"
            and not (block.only == "plain" and is_whole)
            and not isinstance(block, Data)
            and (not isinstance(block, View) or installed(*block.needs))
        ]

    return kept(blocks)
