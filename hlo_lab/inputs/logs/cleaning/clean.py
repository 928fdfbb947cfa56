"""Takes the wrappers off a text, the outermost first, in whatever order they were put on."""

from hlo_lab.inputs.logs.cleaning import prefixes, reprs, wraps
from hlo_lab.inputs.logs.cleaning.rows import CHARACTER_STEPS, Row, Rows, text_of
from hlo_lab.inputs.logs.cleaning.streams import Log, Stream, by_process, by_writer
from hlo_lab.ir.diagnostics import Document
from hlo_lab.syntax.collector import collector_paused

_MOST_WRAPPERS = 12
# A step returns None if it finds nothing. An earlier one must leave alone what a later one hides.
_STEPS = {
    "the JSON around each line": reprs.unpack,
    "the quotes around each line": reprs.expand_pieces,
    "a terminal's line breaks": wraps.rejoin,
    "table rows": prefixes.strip_table,
    "a launcher's tags": prefixes.strip_tags,
    "log prefixes": prefixes.strip_loggers,
    "the marks before each line": prefixes.strip_margin,
    "the escapes of a quoted string": reprs.expand,
    "log prefixes within lines": prefixes.split_at_loggers,
}


@collector_paused()
def clean(document: Document) -> tuple[list[Stream], list[Log]]:
    """Takes every wrapper that it recognises off a text. Each row keeps its line.

    Returns the rows by writer, to search for modules, and by process, for incidents and metrics.
    """
    removed: dict[str, None] = {}
    lines = _plain(document.text, removed).split("\n")
    rows = [Row(text, line) for text, line in zip(lines, document.numbers, strict=False)]
    if "\r" in document.text:
        rows = [Row(text, row.line) for row in rows for text in row.text.rstrip("\r").split("\r")]
    last = None
    for _ in range(_MOST_WRAPPERS):
        for what, step in _STEPS.items():
            # Lines that were just rejoined have no common width.
            if not (step is last is wraps.rejoin) and (cleaner := step(rows)):
                removed[what], last = None, step
                rows = _plain_rows(cleaner, removed)
                break
        else:
            break
    return by_writer(document.name, rows, list(removed)), by_process(document.name, rows)


def _plain(text: str, removed: dict[str, None]) -> str:
    for what, step in CHARACTER_STEPS.items():
        if (plainer := step(text)) != text:
            text, removed[what] = plainer, None
    return text


def _plain_rows(rows: Rows, removed: dict[str, None]) -> Rows:
    """Undoing a wrapper can uncover more colour codes and spaces."""
    text = text_of(rows)
    plainer = _plain(text, removed)
    if plainer is text:
        return rows
    return [row._replace(text=new) for row, new in zip(rows, plainer.split("\n"), strict=True)]
