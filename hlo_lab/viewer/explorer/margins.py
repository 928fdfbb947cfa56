"""An overlay's values by Python line, for the margin of the source pane.

Each instruction counts once, at its own line. So a caller adds nothing for what is inside it.
"""

from collections import defaultdict
from collections.abc import Iterator

from hlo_lab.ir.module import Module
from hlo_lab.ops import traits
from hlo_lab.viewer.explorer.overlays import Overlay, Shading, Table, shade_values

NO_LINE = "none"
"""The key of what has no line."""


def margin(overlay: Overlay) -> Shading:
    """The colour and the text of each line's value, by the line's key."""
    module, terms = overlay.subject.module, overlay.subject.group_index.terms
    by_line: dict[str, dict[str, list[float]]] = {}
    for category, table in overlay.tables.items():
        for name, values in _exclusive(overlay, table).items():
            owner = module.computations[name]
            for instruction, value in values.items():
                key = terms.key_of(owner, owner.by_name[instruction])
                parts = by_line.setdefault(NO_LINE if key is None else str(key), {})
                parts.setdefault(category, []).append(value)
    combined = {key: overlay.combined(parts) for key, parts in by_line.items()}
    return shade_values(overlay, {key: found for key, found in combined.items() if found})


def _exclusive(overlay: Overlay, table: Table) -> Table:
    """The table, with nothing that both a caller and its callee stand for."""
    if not overlay.includes_callees:
        return dict(_results(overlay.subject.module, table))
    if overlay.aggregation.covers_callees and overlay.aggregation.how == "sum":
        return _less_callees(overlay, table)
    return table


def _results(module: Module, table: Table) -> Iterator[tuple[str, dict[str, float]]]:
    """Of a table of results, those in memory: none in a fusion or a reducer, and none twice."""
    stored, entered = [module.entry], set[tuple[str, str]]()
    names = {module.entry_name}
    for name, (owner, caller) in module.callers.items():
        if owner.name in names and caller.opcode in traits.CONTROL_FLOW:
            names.add(name)
            stored.append(module.computations[name])
            entered.add((owner.name, caller.name))
    for owner in stored:
        given = set() if owner is module.entry else {x.name for x in owner.parameters}
        values = table.get(owner.name, {}).items()
        kept = {x: size for x, size in values if x not in given and (owner.name, x) not in entered}
        yield owner.name, kept


def _less_callees(overlay: Overlay, table: Table) -> Table:
    """Takes each computation's total from the callers that span it, in proportion to theirs."""
    call_sites = overlay.subject.group_index.call_sites
    own = {name: dict(values) for name, values in table.items()}
    handed_up = defaultdict[str, float](float)
    for name in reversed([*overlay.subject.module.callers]):
        inside = sum(table.get(name, {}).values()) + handed_up[name]
        sites = [(owner.name, caller.name) for owner, caller in call_sites[name]]
        spans = {
            site: table[site[0]][site[1]] for site in sites if site[1] in table.get(site[0], ())
        }
        if not spans:
            handed_up[sites[0][0]] += inside
        elif inside and (whole := sum(spans.values())) > 0:
            for (owner, caller), span in spans.items():
                own[owner][caller] = max(own[owner][caller] - inside * span / whole, 0)
    return own
