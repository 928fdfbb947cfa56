"""Rejoins the lines that a terminal broke at its width."""

import re
from collections import defaultdict

from hlo_lab.sources.cleaning.prefixes import KNOWN_START
from hlo_lab.sources.cleaning.rows import CODE_SIGN, STARTS_CODE, Rows, openness

_WIDTHS = range(30, 1001)
_TRIMMED = 3
"""How many spaces at the end of a full row a paste may have lost."""
_DIGITS = str.maketrans("123456789", "0" * 9)
_NEVER_CONTINUES = re.compile(r"\s*+(?:$|```|~~~|//[ ]|#[ ]|Traceback[ ]\()")
_WORDS = re.compile(r"\W*+[A-Za-z]\w++:?[ ][\w ]++(?![\w ]*+[=\[({\"])")
_CONTENT = re.compile(r"[ ]=|[{}\"]|HloModule|FileNames")


def rejoin(rows: Rows) -> Rows | None:
    width = _width(rows)
    if width is None:
        return None
    keeps_spaces = any(len(row.text) == width and row.text[-1] == " " for row in rows)
    shortest = width if keeps_spaces else width - _TRIMMED
    result: Rows = []
    line = _Line(rows[0].text)
    first = previous = rows[0]
    for row in rows[1:]:
        is_full = shortest <= len(previous.text) <= width and row.writer == previous.writer
        if is_full and line.goes_on(row.text, is_sure=len(previous.text) == width):
            line.add(" " * (width - len(previous.text)) + row.text)
        else:
            result.append(first._replace(text="".join(line.pieces)))
            line, first = _Line(row.text), row
        previous = row
    result.append(first._replace(text="".join(line.pieces)))
    return result if len(result) < len(rows) else None


class _Line:
    """The pieces of one line so far."""

    def __init__(self, text: str) -> None:
        self.pieces = [text]
        self._counted = self._open = self._quotes = 0
        self._has_content = False

    def add(self, text: str) -> None:
        self.pieces.append(text)

    def is_open(self) -> bool:
        for piece in self.pieces[self._counted :]:
            self._open += openness(piece)
            self._quotes += piece.count('"') - piece.count('\\"')
            self._has_content |= bool(_CONTENT.search(piece))
        self._counted = len(self.pieces)
        # The `]` that ends a logger's prefix closes nothing.
        excess = self._open + bool(KNOWN_START.match(self.pieces[0]) and self._ends_prefix())
        tail = "".join(self.pieces[-2:]).rstrip()
        return self._quotes % 2 == 1 or excess > tail.endswith(" {")

    def _ends_prefix(self) -> bool:
        return bool(re.search(r"\.\w++:\d++\]", "".join(self.pieces[:8])))

    def goes_on(self, text: str, is_sure: bool = True) -> bool:
        """Whether `text`, the row below a full one, is the rest of this line."""
        if not text or KNOWN_START.match(text) or _starts_alike(self.pieces[0], text):
            return False
        is_open = self.is_open()
        if _NEVER_CONTINUES.match(text):
            return is_open and is_sure and not text.lstrip().startswith(("```", "~~~"))
        if not STARTS_CODE.match(text) or self.pieces[-1].rstrip().endswith("\\n"):
            return is_sure or is_open or not _WORDS.match(text)
        # Only a prefix comes before a statement on its line.
        is_prefix = not self._has_content and bool(re.search(r"\d", self.pieces[0]))
        return is_open or is_prefix


def _starts_alike(first: str, second: str) -> bool:
    """Whether both seem to have the same prefix."""
    a, b = (each[:24].lstrip().translate(_DIGITS) for each in (first, second))
    if not a or STARTS_CODE.match(first):
        return False
    if a[0] in "#>|*/;" and first[:1] == second[:1]:
        return b.rstrip()[:2] in (a[:1], a[:2])
    return len(b) >= 4 and a[:6] == b[:6]


def _width(rows: Rows) -> int | None:
    """A length at which rows of code are broken, and that hardly any row of code exceeds."""
    by_length = defaultdict(list)
    for number, row in enumerate(rows):
        by_length[len(row.text)].append(number)
    longer = 0
    for length in sorted(by_length, reverse=True):
        code = [n for n in by_length[length] if CODE_SIGN.search(rows[n].text)]
        if length in _WIDTHS and sum(_is_broken(rows, n) for n in code) > 3 * longer:
            return length
        longer += len(code)
        if longer > 20 or length < _WIDTHS.start:
            break
    return None


def _is_broken(rows: Rows, number: int) -> bool:
    text, below = rows[number].text, [row.text for row in rows[number + 1 : number + 6]]
    if not below or not below[0].strip() or rows[number].writer != rows[number + 1].writer:
        return False
    # People indent what they continue, and a terminal does not.
    if below[0].startswith(("  ", "\t")) or not _Line(text).goes_on(below[0]):
        return False
    if _Line(text).is_open():
        return True
    is_among_code = any(STARTS_CODE.match(each) or CODE_SIGN.search(each) for each in below)
    is_among_code |= any(each.rstrip().endswith("] }") for each in below)
    return is_among_code and not STARTS_CODE.match(below[0]) and not _WORDS.match(below[0])
