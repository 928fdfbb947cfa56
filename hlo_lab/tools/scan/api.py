"""`hl.scan`."""

from hlo_lab.tools.load.api import Loadable, open_contents
from hlo_lab.tools.scan.result import Dump, scan_contents


def scan(source: Loadable) -> Dump:
    """Finds all that a log, a file or a folder holds: `.modules`, `.incidents` and `.metrics`.

    The result displays as a report, and `.save(path)` writes that as one HTML file.
    """
    if isinstance(source, Dump):
        return source
    return scan_contents(open_contents(source))
