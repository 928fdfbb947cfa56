"""An explanation as text, HTML and a table."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from hlo_lab.legacy.markup import code, escape, folded, title
from hlo_lab.tools.explain.drawing import picture_html, prose, stylesheet
from hlo_lab.tools.explain.result import Explanation, Section

if TYPE_CHECKING:
    import pandas as pd


def text(result: Explanation) -> str:
    blocks = [] if result._sections[0].code else [result.name]
    for each in result._sections:
        lines = [f"{each.heading}:"] if each.heading else []
        lines += [textwrap.indent(each.code, "  " * bool(each.heading))] if each.code else []
        lines += [
            textwrap.fill(x, 100, break_long_words=False, break_on_hyphens=False)
            for x in each.words
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def html(result: Explanation) -> str:
    pictures = [each.picture for each in result._sections if each.picture]
    style = f"<style>{stylesheet(pictures)}</style>" if pictures else ""
    heading = "" if result._sections[0].code else title(result.name)
    return f"<div>{style}{heading}{''.join(map(_section, result._sections))}</div>"


def frame(result: Explanation) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(list(result._table.rows()), columns=list(result._table.columns))


def _section(each: Section) -> str:
    body = code(each.code) if each.code else ""
    body += "".join(
        f'<div style="margin:6px 0;max-width:62em">{prose(x)}</div>' for x in each.words
    )
    body += picture_html(each.picture) if each.picture else ""
    if each.is_aside:
        body = folded(f"<b>{escape(each.heading)}</b>", body)
    elif each.heading:
        body = title(each.heading) + body
    return f'<div style="margin-bottom:10px">{body}</div>'
