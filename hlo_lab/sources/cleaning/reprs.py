"""Text that was printed as a Python or JSON string, with its line breaks written `\\n`."""

import re
import sys

from hlo_lab.sources.cleaning.rows import TYPED_INSTRUCTION, Row, Rows

# What follows the line breaks of a module or of an error's report. Strings inside HLO have line
# breaks too, and even whole modules, so a row that is code is never taken for a repr.
_SIGN = re.compile(
    rf"\\n(?:[^\\]{{0,300}}?(?:HloModule[ ]|ENTRY[ ]|func\.func[ ]|[ ]=[ ]\(*+\w++\[|opcode:|Size:)"
    rf"|[ ]*+{TYPED_INSTRUCTION})"
)
_IS_CODE = re.compile(
    rf"\s*+(?:{TYPED_INSTRUCTION}|%[\w#:]++[ ]=[ ]|#loc|\w++:[ ]\"|backend_config=|//)"
)
_IN_CODE = re.compile(r"(?:backend_config|op_name|opaque|debug_options)[ ]?[=:]")
_PIECE = re.compile(r"""[ (\[]*+b?(['"])((?:(?!\1)[^\\]|\\.)*+)\1[)\],]*+\s*+""")
_QUOTE = re.compile(r"""b?['"]""")
_ESCAPE = re.compile(r"""\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|[nrt'"\\/])""")
_SIMPLE = {"n": "\n", "r": "", "t": "\t"}


def expand(rows: Rows) -> Rows | None:
    result: Rows = []
    changed, number = False, 0
    while number < len(rows):
        row = rows[number]
        if "\\n" not in row.text and not row.text.startswith(("('", '("')):
            result.append(row)
            number += 1
            continue
        run = _pieces(rows, number) or [row]
        whole = "".join(each.text for each in run)
        if len(run) > 1 and _SIGN.search(whole):
            result += _decoded(run)
            changed = True
        elif len(run) == 1 and _is_repr(row.text):
            result += _decoded([row._replace(text=_quote_apart(row.text))])
            changed = True
        else:
            result += rows[number : number + len(run)]
        number += len(run)
    return result if changed else None


def _is_repr(text: str) -> bool:
    first = text.find("\\n")
    return bool(
        _SIGN.search(text) and not _IS_CODE.match(text) and not _IN_CODE.search(text, 0, first)
    )


def _quote_apart(text: str) -> str:
    """Starts a row where the string starts. That is the last quote before its first line break
    that is not part of HLO, which has its quotes after `=`."""
    head = text[: text.find("\\n")]
    head = re.split(r"HloModule[ ]|ENTRY[ ]|module[ ]|=\\*+\"|:[ ]\\++\"", head, maxsplit=1)[0]
    starts = [m.end() for m in _QUOTE.finditer(head) if head[m.start() - 1 : m.start()] != "\\"]
    return f"{text[: starts[-1]]}\\n{text[starts[-1] :]}" if starts else text


def _pieces(rows: Rows, start: int) -> Rows:
    """The contents of strings on successive rows, as `pprint` and JSON lists have them."""
    run: Rows = []
    while start + len(run) < len(rows):
        row = rows[start + len(run)]
        if not (match := _PIECE.fullmatch(row.text)):
            break
        run.append(row._replace(text=match[2]))
    return run if len(run) > 1 else []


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
