"""Python text as pieces to highlight."""

import contextlib
import keyword
import tokenize
from collections.abc import Sequence

from hlo_lab.ir.wording import printable, shorten
from hlo_lab.viewer.explorer.listing import Piece

_WIDEST_LINE = 300
_STYLES = {
    "COMMENT": "quiet",
    "NUMBER": "literal",
    **dict.fromkeys(("STRING", "FSTRING_START", "FSTRING_MIDDLE", "FSTRING_END"), "literal"),
}


def highlighted(lines: Sequence[str]) -> list[list[Piece]]:
    """The pieces of consecutive lines. What follows a fault of syntax stays plain."""
    texts = [printable(line.expandtabs(4).rstrip()) for line in lines]
    # Without their indentation, the lines can start anywhere in a file.
    bare = [text.lstrip() for text in texts]
    spans: list[list[tuple[int, int, str]]] = [[] for _ in texts]
    previous = ""
    with contextlib.suppress(tokenize.TokenError, SyntaxError, ValueError):
        for token in tokenize.generate_tokens((f"{text}\n" for text in bare).__next__):
            if style := _style(token, previous):
                (first, start), (last, end) = token.start, token.end
                for row in range(first, min(last, len(texts)) + 1):
                    stop = end if row == last else len(bare[row - 1])
                    spans[row - 1].append((start if row == first else 0, stop, style))
            previous = token.string
    return [_pieces(text, found) for text, found in zip(texts, spans, strict=True)]


def _style(token: tokenize.TokenInfo, previous: str) -> str:
    if token.type != tokenize.NAME:
        return _STYLES.get(tokenize.tok_name[token.type], "")
    if keyword.iskeyword(token.string):
        return "word"
    return "name" if previous in ("def", "class") else ""


def _pieces(text: str, spans: list[tuple[int, int, str]]) -> list[Piece]:
    indent, text = len(text) - len(text.lstrip()), shorten(text, _WIDEST_LINE)
    pieces, done = [], 0
    for start, end, style in spans:
        start, end = max(start + indent, done), max(end + indent, done)
        pieces += [[text[done:start], ""], [text[start:end], style]]
        done = end
    return [piece for piece in [*pieces, [text[done:], ""]] if piece[0]]
