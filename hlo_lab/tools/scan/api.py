"""`hl.scan`."""

from hlo_lab.inputs import contents
from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.module import Module
from hlo_lab.tools.load.api import Loadable, holding, open_source
from hlo_lab.tools.scan.result import Dump, scan_contents


def scan(source: Loadable) -> Dump:
    """Finds all that a log, a file or a folder holds: `.modules`, `.incidents` and `.metrics`.

    The result displays as a report, and `.save(path)` writes that as one HTML file.
    """
    if isinstance(source, Dump):
        return source
    opened = open_source(source, None)
    if isinstance(opened, Document):
        return scan_contents(contents.of_document(opened))
    return scan_contents(holding(opened) if isinstance(opened, Module) else opened)
