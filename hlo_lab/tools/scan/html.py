"""A dump's report as HTML. It needs no script, so a notebook and a saved page show the same."""

from hlo_lab.inputs.logs.incidents.incident import Incident
from hlo_lab.ir.diagnostics import report
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import shorten
from hlo_lab.legacy.markup import code, escape, table, title
from hlo_lab.report import palette
from hlo_lab.tools.scan import report as triage
from hlo_lab.tools.scan.result import Dump
from hlo_lab.viewer.graph import svg
from hlo_lab.viewer.graph.layout import lay_out
from hlo_lab.viewer.graph.nodes import Place
from hlo_lab.viewer.graph.scene import Scene
from hlo_lab.viewer.outline.group_index import GroupIndex

_MOST_GRAPHS = 3
_NEIGHBOURS = 9
_FAULT = palette.LIGHT["error"]
_QUIET = "opacity:.75"


def dump_html(dump: Dump) -> str:
    shown = dump.incidents[: triage.MOST_INCIDENTS]
    drawn = [id(each) for each in shown if each.module][:_MOST_GRAPHS]
    rows = triage.listed(dump)
    parts = [title(triage.title(dump)), *(incident_html(x, id(x) in drawn) for x in shown)]
    if rows:
        parts.append(_modules(rows))
    if findings := triage.findings(dump, rows):
        parts.append(code(report(findings)))
    if not drawn and len(rows) == 1 and (module := rows[0].module):
        faults = (x.instruction for x in module.findings if x.severity == "error")
        parts.append(_graph(module, next((x for x in faults if x and x in module), None)))
    parts += [_paragraph(escape(each), _QUIET) for each in triage.closing_remarks(dump, rows)]
    return f'<div style="max-width:1000px;overflow-wrap:anywhere">{"".join(parts)}</div>'


def incident_html(incident: Incident, is_drawn: bool = True) -> str:
    meaning, _, said = incident.message.partition("\n")
    quoted = [said]
    definition = str(incident.details.get("definition", ""))
    if definition and f"{incident.instruction} = " not in said:
        quoted.append(shorten(definition, 300))
    source = f" · <code>{escape(incident.source)}</code>" if incident.source else ""
    words = [
        f"<b>{escape(triage.headline(incident))}</b>{source}"
        f'<div style="{_QUIET};font-size:90%">{escape(triage.place(incident))}</div>',
        _paragraph(escape(meaning)),
        _paragraph(f"<b>Try:</b> {escape(incident.advice)}"),
        f'<div style="{_QUIET};font-size:90%">{"".join(map(code, quoted))}</div>',
    ]
    picture = _graph(incident.module, incident.instruction) if is_drawn and incident.module else ""
    return (
        '<div style="display:flex;flex-wrap:wrap;gap:6px 18px;margin:10px 0;padding:4px 0 4px 12px;'
        f'border-left:4px solid {_FAULT}">'
        f'<div style="flex:1 1 340px;min-width:0">{"".join(words)}</div>{picture}</div>'
    )


def _modules(rows: list[triage.Listed]) -> str:
    cells = [
        [
            str(row.position),
            row.candidate.name,
            row.candidate.place,
            row.candidate.format,
            row.about,
        ]
        for row in rows
    ]
    return table(["index", "module", "where", "format", ""], ([*map(escape, x)] for x in cells))


def _graph(module: Module, culprit: str | None) -> str:
    try:
        owner, centre = module.find(culprit) if culprit else (module.entry, module.entry.root)
        label, group_index = module.label(owner, centre.name), GroupIndex(module, _NEIGHBOURS)
        (drawing,) = lay_out([Scene(group_index, Place(f"around {label}"))])
    except (HloLabError, ImportError) as error:
        return _paragraph(f"The graph could not be drawn. {escape(error)}", _QUIET)
    picture = svg.to_svg(drawing, palette.LIGHT, svg.Marks({label: "error"} if culprit else {}))
    fitted = picture.replace("<svg ", '<svg style="max-width:100%;height:auto" ', 1)
    return f'<div style="min-width:0;margin:6px 0">{fitted}</div>'


def _paragraph(content: str, style: str = "") -> str:
    return f'<div style="margin:6px 0;{style}">{content}</div>'
