"""Loads the one module that the user asked for."""

from hlo_lab.inputs.candidates import choose, with_findings
from hlo_lab.inputs.contents import Contents, of_document
from hlo_lab.inputs.guesses import HOW_TO_DUMP
from hlo_lab.inputs.hlo_text import read_if_clean
from hlo_lab.ir.diagnostics import Document, report
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import count, listing


def load_module(source: Document | Contents, name: str | None, index: int | None) -> Module:
    if isinstance(source, Contents):
        return _chosen(source, name, index)
    module = read_if_clean(source)
    if module and name in (None, module.name) and index in (None, 0, -1):
        return module
    return _chosen(of_document(source), name, index)


def _chosen(contents: Contents, name: str | None, index: int | None) -> Module:
    if not contents.candidates:
        raise HloLabError(_why_none(contents))
    module = choose(contents.name, contents.candidates, name, index)
    if len(contents.candidates) > 1 or contents.is_folder:
        return module
    return with_findings(module, [x for x in contents.findings if x not in module.findings[:9]])


def _why_none(contents: Contents) -> str:
    from hlo_lab.inputs.logs.incidents.finder import find_reports

    seems = contents.seems
    if kinds := [each.kind.name for each in find_reports(contents.logs)]:
        which = listing(list(dict.fromkeys(kinds)))
        seems = f"a log with {count(len(kinds), 'incident')} ({which}), which hl.scan explains"
    lines = [f"Found no HLO instruction in {contents.name}. It seems to be {seems}."]
    return "\n".join(filter(None, [*lines, report(contents.findings, most=3), HOW_TO_DUMP]))
