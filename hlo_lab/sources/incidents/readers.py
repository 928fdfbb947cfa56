"""Gets the facts out of a message: the instruction, the Python line, the pass, the time."""

import re

from hlo_lab.ir.attributes import unquote
from hlo_lab.ir.frames import Source
from hlo_lab.ir.shapes import Shape
from hlo_lab.ir.wording import byte_size
from hlo_lab.sources.cleaning.rows import ELEMENT_TYPE
from hlo_lab.sources.incidents.incident import Facts, Passage, Quote
from hlo_lab.syntax.cursor import NAME, OPCODE, Cursor, ParseFault
from hlo_lab.syntax.shapes import read_shape

_MESSAGE_ROWS = 8
_DEFINITION = re.compile(
    rf"(?<![\w.\-%])%?({NAME})[ ]=[ ](?=\(*+{ELEMENT_TYPE}\[|(?:fusion|custom-call|copy)\()"
    rf"|(?<![\w.\-%])%({NAME})[ ]=[ ](?={OPCODE}\()"
)
_MENTION = re.compile(
    rf"(?<![\w%])%({NAME})|^\s*+({NAME})[ ]\(displaying|\binstruction:?[ ]([a-z_\-]++\.\d[\w.]*+)"
)
_LIKE_A_NAME = re.compile(r"(?<![\w./\-])[a-z][a-z_\-]*+(?:\.\d++)++(?!\.?[\w/])")
_KERNEL = re.compile(r"(?:CUDA|ROCm|HIP) kernel: (\w+?)(?:_(\d++))?\b")
_END_OF_MESSAGE = re.compile(r"\*\*\* Begin|Traceback \(|HloModule |```|This isn't necessarily")
_SOURCE = re.compile(r'source_file=("(?:[^"\\\n]++|\\.)*+")[ ]source_line=(\d{1,9})')
_PASS = re.compile(r"Failed (after|before) (?:pass )?([\w\-]++)|Unverified module after ([\w\-]++)")
_MISMATCH = re.compile(r"shape equal to (.{1,300}?), actual shape is (.{1,300}?):?$")
_FRAME = re.compile(
    r'File "([^"]++)", line (\d{1,9})|File ([^\s:]++):(\d{1,9})|(Cell In\[\d++\]), line (\d{1,9})'
)
_LIBRARY = re.compile(r"(?:site|dist)-packages|[/\\]lib[/\\]python|<frozen|[/\\]jax[/\\]_src[/\\]")
_RAISED = re.compile(r"(?:Error|Exception)\b|^\s*+\(\d++\)[ ]")
_TOOK = re.compile(r"The operation took ((?:\d{1,9}(?:\.\d++)?(?:h|ms|m|s|us|ns))++)")
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_ARRAY = re.compile(rf"\b{ELEMENT_TYPE}\[[\d,<=]*+\]")


def read_message(passage: Passage) -> Facts:
    """For a message that may quote an instruction in its first rows."""
    rows = [passage.rows[0][passage.sign.start() :]]
    for row in passage.rows[1:_MESSAGE_ROWS]:
        if _END_OF_MESSAGE.search(row):
            break
        rows.append(row)
    quote = next(filter(None, map(quoted, rows)), None) or quoted(passage.rows[0])
    mention = next(filter(None, map(_MENTION.search, [row for row in rows if row][:2])), None)
    if mention and not quote:
        quote = Quote(mention[mention.lastindex or 0].rstrip(".-"))
    facts = Facts(quote=quote, source=source_in(quote.text) if quote else None)
    if not quote and (word := _LIKE_A_NAME.search(rows[0])):
        facts.guess = Quote(word[0])
    if shapes := _MISMATCH.search(passage.rows[0]):
        facts.remarks.append(f"It is declared {shapes[2]}, but its operands give {shapes[1]}.")
    if found := _PASS.search("\n".join(rows)):
        facts.details["pass"] = name = found[2] or found[3]
        facts.remarks.append(f"The check failed {found[1] or 'after'} the pass {name}.")
    return facts


def read_nothing(passage: Passage) -> Facts:
    """For a fault that has no instruction, whatever stands near it in the log."""
    return Facts()


def read_kernel(passage: Passage) -> Facts:
    facts = read_message(passage)
    if not facts.quote and (kernel := _KERNEL.search(passage.rows[0])):
        # A kernel has the name of its instruction, with `_` for the dot.
        facts.quote = Quote(".".join(filter(None, kernel.groups())))
    return facts


def read_alarm(passage: Passage) -> Facts:
    module = passage.sign.groupdict().get("key")
    facts = Facts(has_suspect=True) if module else read_message(passage)
    if module:
        facts.details["module"] = module
        facts.remarks.append(f"The module is {module}.")
    if facts.quote and (arrays := _ARRAY.findall(facts.quote.text)[:100]):
        shapes = filter(None, map(shape_at, arrays))
        size = max((leaf.byte_count for each in shapes for leaf in each.leaves()), default=0)
        facts.details["bytes"] = size
        facts.remarks.append(f"Its largest array has {exact_size(size)}.")
    if took := _TOOK.search("\n".join([*passage.above[-3:], passage.rows[0]])):
        parts = re.findall(r"([\d.]++)([a-z]++)", took[1])
        facts.details["seconds"] = seconds = sum(float(n) * _SECONDS[unit] for n, unit in parts)
        facts.remarks.append(f"It took {round(seconds, 2):g} s.")
    return facts


def read_node(passage: Passage) -> Facts:
    node = passage.sign.groupdict().get("key")
    if not node:
        return Facts()
    return Facts([f"The node is {node}."], details={"node": node}, has_suspect=True)


def read_crash(passage: Passage) -> Facts:
    """Python's fault handler lists the innermost frame first."""
    return Facts(source=_users_frame(passage.rows))


def quoted(row: str) -> Quote | None:
    match = _DEFINITION.search(row)
    if not match:
        return None
    text = row[match.start() :].partition(" vs %")[0].strip()
    return Quote(match[1] or match[2], text, shape_at(row[match.end() :]))


def shape_at(text: str) -> Shape | None:
    try:
        return read_shape(Cursor.over(text))
    except ParseFault:
        return None


def source_in(text: str) -> Source | None:
    match = _SOURCE.search(text)
    return Source(unquote(match[1]), int(match[2])) if match else None


def exact_size(size: int) -> str:
    return f"{byte_size(size)} ({size:,} bytes)" if 1024 <= size < 2**80 else byte_size(size)


def raised_at(passage: Passage) -> Source | None:
    """The user's innermost frame, in the traceback that ends with this message."""
    if not _RAISED.search(passage.rows[0]) or not any(map(_FRAME.search, passage.above[-20:])):
        return None
    rows = []
    for row in reversed(passage.above):
        if "most recent call last" in row:
            break
        rows.append(row)
    return _users_frame(rows)


def _users_frame(rows: list[str]) -> Source | None:
    for frame in filter(None, map(_FRAME.search, rows)):
        file, line = filter(None, frame.groups())
        if not _LIBRARY.search(file):
            return Source(file, int(line))
    return None
