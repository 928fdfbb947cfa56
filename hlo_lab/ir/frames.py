"""Where in the user's Python program an instruction came from."""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from hlo_lab.ir.attributes import STRING, escape_controls, fields, unquote
from hlo_lab.ir.libraries import is_library as is_library
from hlo_lab.ir.wording import printable

TABLE_NAMES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")
_METADATA = re.compile(
    rf'metadata=(?<![\w\-]metadata=)\{{((?:[^"{{}}]++|{STRING}|\{{[^{{}}]*+\}})*+)'
)
_BACKWARD = re.compile(
    r"\btranspose\((?:\w+\()*jvp\("  # JAX
    r"|(?:^|/)(?:gradient_tape|gradients(?:_\d+)?(?=/.*_grad/))/"  # TensorFlow
    r"|\b(?:aten|xla)_+\w*_backward|^backward/|(?:^|/)[A-Z]\w*Backward\d"  # PyTorch
)
_DEEPEST = 200
_LONGEST_NAME = 4000


class Source(NamedTuple):
    """A line of a Python file."""

    file: str
    line: int

    def __str__(self) -> str:
        return printable(f"{file_label(self.file)}:{self.line}")


def file_label(file: str) -> str:
    """How to show a file's name: `In[3]` for a cell of this kernel, and any other as it is."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    name_of = getattr(getattr(shell, "compile", None), "format_code_name", None)
    cell = name_of(file) if name_of else None
    return str(cell[1]) if cell else file


@dataclass(frozen=True, slots=True)
class FrameTables:
    """The tables after a module's header, each a tuple of rows as written. Ids count from 1."""

    file_names: tuple[str, ...]
    function_names: tuple[str, ...]
    file_locations: tuple[str, ...]
    stack_frames: tuple[str, ...]
    _stacks: dict[int, tuple[Source, ...]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    _frames: dict[int, tuple[Source, int]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        for table in ("file_names", "function_names"):
            object.__setattr__(self, table, tuple(map(escape_controls, getattr(self, table))))

    def by_name(self) -> dict[str, tuple[str, ...]]:
        """The tables under the names that HLO text gives them."""
        tables = (self.file_names, self.function_names, self.file_locations, self.stack_frames)
        return dict(zip(TABLE_NAMES, tables, strict=True))

    def stack(self, frame_id: int) -> tuple[Source, ...]:
        """A frame and all that led to it, innermost first."""
        if frame_id not in self._stacks:
            frames = islice(self._outward(frame_id), _DEEPEST)
            self._stacks[frame_id] = tuple(frame for frame in frames if frame.file)
        return self._stacks[frame_id]

    def files_that_define(self, function: str) -> set[str]:
        """The files that have a frame in a function of this name."""
        names = enumerate(map(unquote, self.function_names), 1)
        wanted = {str(number) for number, name in names if name.rpartition(".")[2] == function}
        locations = map(fields, self.file_locations if wanted else ())
        return {self._file(x) for x in locations if x.get("function_name_id") in wanted}

    def _file(self, location: dict[str, str]) -> str:
        return unquote(_row(self.file_names, _number(location.get("file_name_id"))))

    def _outward(self, frame_id: int) -> Iterator[Source]:
        while 1 <= frame_id <= len(self.stack_frames):
            if frame_id not in self._frames:
                self._frames[frame_id] = self._frame(frame_id)
            source, frame_id = self._frames[frame_id]
            yield source

    def _frame(self, frame_id: int) -> tuple[Source, int]:
        """A frame's line, and the id of its parent."""
        # XLA adds 1 to each parent's id when it prints. The first frame has none, so shows that.
        shift = _number(fields(self.stack_frames[0]).get("parent_frame_id"))
        frame = fields(self.stack_frames[frame_id - 1])
        location = fields(_row(self.file_locations, _number(frame.get("file_location_id"))))
        source = Source(self._file(location), _number(location.get("line")))
        return source, _number(frame.get("parent_frame_id")) - shift


def metadata_in(attributes: str) -> str:
    """What is in the braces of `metadata=`, found without decoding the other attributes."""
    found = _METADATA.search(attributes)
    return found[1] if found else ""


def stack_of(metadata: dict[str, str], tables: FrameTables | None) -> tuple[Source, ...]:
    """The Python frames that an instruction's metadata names, innermost first.

    They come from `stack_frame_id`, and from `source_file` and `source_line`.
    """
    stack = tables.stack(_number(metadata.get("stack_frame_id"))) if tables else ()
    if file := metadata.get("source_file"):
        named = Source(file, _number(metadata.get("source_line")))
        return stack if named in stack else (named, *stack)
    return stack


def is_users(file: str, packages: tuple[str, ...] = ()) -> bool:
    """Whether a file is the user's. `packages` starts the paths of those that are installed."""
    return not is_library(file) or file.startswith(packages)


def user_source(stack: Iterable[Source], packages: tuple[str, ...] = ()) -> Source | None:
    """The first of some frames that is the user's."""
    return next((frame for frame in stack if is_users(frame.file, packages)), None)


def is_backward_name(op_name: str) -> bool:
    """Whether an `op_name` says that its op belongs to the backward pass."""
    return _BACKWARD.search(op_name, 0, _LONGEST_NAME) is not None


def _row(table: tuple[str, ...], number: int) -> str:
    return table[number - 1] if 1 <= number <= len(table) else ""


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 20 else 0
