"""Gets the facts out of a message: the instruction, the Python line, the pass, the time."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from hlo_lab.inputs.logs.cleaning.rows import ELEMENT_TYPE
from hlo_lab.ir.attributes import unquote
from hlo_lab.ir.frames import Source, user_source
from hlo_lab.ir.libraries import is_library
from hlo_lab.ir.shapes import Shape
from hlo_lab.ir.wording import byte_size
from hlo_lab.syntax.cursor import NAME, OPCODE
from hlo_lab.syntax.shapes import shape_at

_MESSAGE_ROWS = 8
_DEFINITION = re.compile(
    rf"(?<![\w.\-%])%?({NAME})[ ]=[ ](?=\(*+{ELEMENT_TYPE}\[|fusion\(|custom-call\()"
    rf"|(?<![\w.\-%])(?:%|(?=[\w\-]++\.\d))({NAME})[ ]=[ ](?={OPCODE}\()"
)
_MENTION = re.compile(
    rf"(?<![\w%])%({NAME})|^\s*+({NAME})[ ]\(displaying|\binstruction:?[ ]([a-z_\-]++\.\d[\w.]*+)"
)
_ABOUT_THE_ERROR = re.compile(r"\s*+%?[\w.\-]++[ ]=[ ]|.{0,60}?(?:[Ii]nstruction|HLO)\b")
_MODULE = re.compile(r"Compiling module ([^\s\]]++)")
_NODE = re.compile(r"\{\{node ([^\s}]++)\}\}")
_LIKE_A_NAME = re.compile(r"(?<![\w./\-])[a-z][a-z_\-]*+(?:\.\d++)++(?!\.?[\w/])")
_KERNEL = re.compile(r"(?:CUDA|ROCm|HIP) kernel: (\w+?)(?:_(\d++))?\b")
_END_OF_MESSAGE = re.compile(r"\*\*\* Begin|Traceback \(|HloModule |```|This isn't necessarily")
_SOURCE = re.compile(r'source_file=("(?:[^"\\\n]++|\\.)*+")[ ]source_line=(\d{1,9})')
_OP_NAME = re.compile(r'op_name=("(?:[^"\\\n]++|\\.)*+")')
_PASS = re.compile(r"Failed (after|before) (?:pass )?([\w\-]++)|Unverified module after ([\w\-]++)")
_MISMATCH = re.compile(r"shape equal to (.{1,300}?), actual shape is (.{1,300}?):?$")
_FRAME = re.compile(
    r'File "([^"]++)", line (\d{1,9})|File ([^\s:]++):(\d{1,9})|(Cell In\[\d++\]), line (\d{1,9})'
)
_OLD_FRAME = re.compile(r"(<ipython-input-[\w\-]++>) in .*+\n(?:[ ].*+\n){0,9}?-+> (\d{1,9})")
_RAISED = re.compile(r"(?:Error|Exception)\b|^\s*+\(\d++\)[ ]")
_TOOK = re.compile(r"The operation took ((?:\d{1,9}(?:\.\d++)?(?:h|ms|m|s|us|ns))++)")
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_ARRAY = re.compile(rf"\b{ELEMENT_TYPE}\[[\d,<=]*+\]")


class Quote(NamedTuple):
    """An instruction as a message has it, often cut short."""

    name: str
    text: str = ""
    shape: Shape | None = None


class Passage(NamedTuple):
    """The log from a sign to the next."""

    sign: re.Match[str]
    rows: list[str]
    above: list[str]


@dataclass
class Facts:
    """What a reader got out of one report."""

    remarks: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    quote: Quote | None = None
    guess: Quote | None = None
    """A word that counts as the instruction only if a module has it."""
    source: Source | None = None
    details: dict[str, object] = field(default_factory=dict)
    has_suspect: bool = False
    """Whether the remarks point at something, even if it is no instruction."""
    rows: list[str] = field(default_factory=list)
    """Of an out-of-memory report, which `hl.memory` reads in full."""

    def absorb(self, other: "Facts") -> None:
        """A repeat may say more than the first report did."""
        if _fullness(other) > _fullness(self):
            self.rows = other.rows
        if len(other.details) > len(self.details):
            self.remarks, self.advice = other.remarks, other.advice
            self.has_suspect = other.has_suspect
        self.details = {**other.details, **self.details}
        self.quote, self.source = self.quote or other.quote, self.source or other.source


def _fullness(facts: Facts) -> tuple[object, int]:
    return facts.details.get("buffers", 0), len(facts.details)


def read_message(passage: Passage) -> Facts:
    """Reads a message that may quote an instruction in its first rows."""
    rows = [passage.rows[0][passage.sign.start() :]]
    for row in passage.rows[1:_MESSAGE_ROWS]:
        if _END_OF_MESSAGE.search(row):
            break
        rows += [row] if row.strip() else []
    # A later row is about the error only if it is announced, or is itself an instruction.
    announced = [rows[0], *(b for a, b in pairwise(rows) if a.rstrip().endswith(":"))]
    about = [row for row in rows if row in announced or _ABOUT_THE_ERROR.match(row)]
    quote = next(filter(None, map(quoted, about)), None) or quoted(passage.rows[0])
    mention = next(filter(None, map(_MENTION.search, announced[:2])), None)
    if mention and not quote:
        quote = Quote(mention[mention.lastindex or 0].rstrip(".-"))
    facts = Facts(quote=quote, source=source_in(quote.text) if quote else None)
    if not quote and (word := _LIKE_A_NAME.search(rows[0])):
        facts.guess = Quote(word[0])
    add_node(passage, facts)
    if shapes := _MISMATCH.search(passage.rows[0]):
        facts.remarks.append(f"It is declared {shapes[2]}, but its operands give {shapes[1]}.")
    if found := _PASS.search("\n".join(rows)):
        facts.details["pass"] = name = found[2] or found[3]
        facts.remarks.append(f"The check failed {found[1] or 'after'} the pass {name}.")
    return facts


def add_node(passage: Passage, facts: Facts) -> None:
    """Adds the node of its own graph that TensorFlow names, and the line that made it."""
    rows = passage.rows[:_MESSAGE_ROWS]
    node = _NODE.search("\n".join(rows))
    if node and not facts.quote and not node[1].startswith(("XRT", "cluster_", "TPU")):
        facts.details["node"], facts.has_suspect = node[1], True
        facts.remarks.append(f"TensorFlow's node is {node[1]}.")
    if any("op is created at" in row for row in rows):
        facts.source = facts.source or _users_frame(passage.rows[:100][::-1])


def read_nothing(passage: Passage) -> Facts:
    """Reads no facts, for a fault that has no instruction whatever stands near it."""
    return Facts()


def read_kernel(passage: Passage) -> Facts:
    """Reads a message that may name a GPU kernel in place of an instruction."""
    facts = read_message(passage)
    if not facts.quote and (kernel := _KERNEL.search(passage.rows[0])):
        # A kernel has the name of its instruction, with `_` for the dot.
        facts.quote = Quote(".".join(filter(None, kernel.groups())))
    return facts


def read_alarm(passage: Passage) -> Facts:
    """Reads XLA's alarm about one slow instruction, with its size and the time taken."""
    facts = read_message(passage)
    if facts.quote and (arrays := _ARRAY.findall(facts.quote.text)[:100]):
        shapes = filter(None, map(shape_at, arrays))
        size = max((leaf.byte_count for shape in shapes for leaf in shape.leaves()), default=0)
        facts.details["bytes"] = size
        facts.remarks.append(f"Its largest array has {exact_size(size)}.")
    return _with_time(passage, facts)


def read_slow_module(passage: Passage) -> Facts:
    """Reads XLA's alarm about a slow compile, with the module's name and the time taken."""
    facts = Facts()
    if module := _MODULE.search("\n".join(passage.rows[:2])):
        facts = Facts([f"It is {module[1]}."], details={"module": module[1]}, has_suspect=True)
    return _with_time(passage, facts)


def _with_time(passage: Passage, facts: Facts) -> Facts:
    if took := _TOOK.search("\n".join([*passage.above[-3:], passage.rows[0]])):
        parts = re.findall(r"([\d.]++)([a-z]++)", took[1])
        facts.details["seconds"] = seconds = sum(float(n) * _SECONDS[unit] for n, unit in parts)
        facts.remarks.append(f"It took {round(seconds, 2):g} s.")
    return facts


def read_node(passage: Passage) -> Facts:
    """Reads the node of TensorFlow's graph that the sign matched as `key`."""
    node = passage.sign.groupdict().get("key")
    if not node:
        return Facts()
    return Facts([f"The node is {node}."], details={"node": node}, has_suspect=True)


def read_crash(passage: Passage) -> Facts:
    """Reads the user's line from Python's fault handler, which lists the innermost frame first."""
    return Facts(source=_users_frame(passage.rows))


def quoted(row: str) -> Quote | None:
    """The instruction whose definition a row quotes."""
    match = _DEFINITION.search(row)
    if not match:
        return None
    text = row[match.start() :].partition(" vs %")[0].strip()
    return Quote(match[1] or match[2], text, shape_at(row[match.end() :]))


def source_in(text: str) -> Source | None:
    """The Python line in the first metadata of a text, unless it is a library's."""
    match = _SOURCE.search(text)
    return user_source([Source(unquote(match[1]), int(match[2]))]) if match else None


def op_name_in(text: str) -> str:
    """The `op_name` in the first metadata of a text."""
    match = _OP_NAME.search(text)
    return unquote(match[1]) if match else ""


def exact_size(size: int) -> str:
    """A size in round units, and in bytes too where that says more."""
    return f"{byte_size(size)} ({size:,} bytes)" if 1024 <= size < 2**80 else byte_size(size)


def raised_at(passage: Passage) -> Source | None:
    """The user's innermost frame, in the traceback that ends with this message."""
    is_below_frames = any(_FRAME.search(row) or "--> " in row for row in passage.above[-20:])
    if not _RAISED.search(passage.rows[0]) or not is_below_frames:
        return None
    rows = []
    for row in reversed(passage.above):
        if "most recent call last" in row:
            break
        rows.append(row)
    return _users_frame(rows) or _old_cell(rows[::-1])


def _old_cell(rows: list[str]) -> Source | None:
    """Before version 8, IPython gave the line by an arrow below the cell's name."""
    found = _OLD_FRAME.findall("\n".join(rows))
    return Source(found[-1][0], int(found[-1][1])) if found else None


def _users_frame(rows: list[str]) -> Source | None:
    for frame in filter(None, map(_FRAME.search, rows)):
        file, line = filter(None, frame.groups())
        if not is_library(file):
            return Source(file, int(line))
    return None
