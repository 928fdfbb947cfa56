"""Text that was printed as a Python or JSON string, with its line breaks written `\\n`."""

import json
import re
import sys
from itertools import groupby

from hlo_lab.inputs.logs.cleaning.rows import TYPED_INSTRUCTION, Row, Rows
from hlo_lab.inputs.logs.cleaning.strings import without_quoted_programs

# What follows the line breaks of a module or of an error's report. Strings inside HLO have line
# breaks too, and even whole modules, so a row that is code is never taken for a repr.
_REPR_SIGN = re.compile(
    rf"\\n(?:\\t)*+(?:[^\\]{{0,300}}?(?:HloModule[ ]|ENTRY[ ]|func\.func[ ]"
    r"|[ ]=[ ]\(*+\w++\[|opcode:|Size:)"
    rf"|[ ]*+{TYPED_INSTRUCTION})|HloModule[ ][^\\]{{1,2000}}+\\++n"
    r'|opcode:[ ]\\"'
)
_IS_CODE = re.compile(
    rf"\s*+(?:{TYPED_INSTRUCTION}|%[\w#:]++[ ]=[ ]|#loc|\w++:[ ]\"|backend_config=|//)"
)
_IN_CODE = re.compile(r"(?:backend_config|op_name|opaque|debug_options)[ ]?[=:]")
_PIECE = re.compile(r"""[ (\[]*+b?(['"])((?:(?!\1)[^\\]|\\.)*+)\1[)\],]*+\s*+""")
_QUOTE = re.compile(r"""b?['"]""")
_ESCAPE = re.compile(r"""\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|[nrt'"\\/])""")
_MESSAGE_KEYS = ("log", "message", "msg", "textPayload")
_SIMPLE = {"n": "\n", "r": "", "t": "\t"}


def expand(rows: Rows) -> Rows | None:
    """Turns each row that is a quoted string into the rows of that string."""
    found = {n for n, row in enumerate(rows) if "\\n" in row.text and is_repr(row.text)}
    result: Rows = []
    for number, row in enumerate(rows) if found else ():
        result += (
            _decoded([row._replace(text=_quote_apart(row.text))]) if number in found else [row]
        )
    return result or None


def expand_pieces(rows: Rows) -> Rows | None:
    """Joins a text that is quoted row by row, as `pprint` and lists in JSON have it."""
    result: Rows = []
    changed = False
    if not any(row.text.endswith(("\\n'", '\\n"', '\\n",', "\\n',")) for row in rows):
        return None
    for is_piece, group in groupby(rows, lambda row: bool(_PIECE.fullmatch(row.text))):
        run = list(group)
        inside = [row._replace(text=_PIECE.sub(r"\2", row.text, 1)) for row in run if is_piece]
        if len(inside) > 1 and _REPR_SIGN.search("".join(row.text for row in inside)):
            run, changed = _decoded(inside), True
        result += run
    return result if changed else None


def is_repr(text: str) -> bool:
    """Whether a row is a module or a report as a quoted string."""
    first = max(0, text.find("\\n"))
    if not _REPR_SIGN.search(text) or _IS_CODE.match(text) or _IN_CODE.search(text, 0, first):
        return False
    return bool(_REPR_SIGN.search(without_quoted_programs(text)))


def _quote_apart(text: str) -> str:
    """Starts a row where the string starts. That is the last quote before its first line break
    that is not part of HLO, which has its quotes after `=`."""
    head = text[: text.find("\\n")]
    head = re.split(r"HloModule[ ]|ENTRY[ ]|module[ ]|=\\*+\"|:[ ]\\++\"", head, maxsplit=1)[0]
    starts = [m.end() for m in _QUOTE.finditer(head) if head[m.start() - 1 : m.start()] != "\\"]
    return f"{text[: starts[-1]]}\\n{text[starts[-1] :]}" if starts else text


def _decoded(run: Rows) -> Rows:
    result: Rows = []
    pending: list[str] = []
    first = run[0]
    for row in run:
        *ended, rest = _ESCAPE.sub(_character, row.text).split("\n")
        for text in ended:
            result.append(
                Row("".join([*pending, text]), (first if pending else row).line, row.writer)
            )
            pending = []
        if rest:
            first = first if pending else row
            pending.append(rest)
    return [*result, first._replace(text="".join(pending))] if pending else result


def _character(escape: re.Match[str]) -> str:
    code = escape[0][1:]
    if len(code) == 1:
        return _SIMPLE.get(code, code)
    return chr(min(int(code[1:], 16), sys.maxunicode))


def unpack(rows: Rows) -> Rows | None:
    """Takes the message out of each row that is a JSON record, as in Docker's logs."""
    result: Rows = []
    changed = False
    for row in rows:
        message = _message(row.text) if row.text.startswith('{"') else None
        if message is None:
            result.append(row)
        else:
            lines = message.removesuffix("\n").split("\n")
            result += (row._replace(text=line.rstrip("\r")) for line in lines)
            changed = True
    return result if changed else None


def _message(text: str) -> str | None:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return next((record[key] for key in _MESSAGE_KEYS if isinstance(record.get(key), str)), None)
