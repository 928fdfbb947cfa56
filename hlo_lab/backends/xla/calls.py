"""A call that made a framework compile, and the Python stack that it was made from."""

import inspect
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType, MappingProxyType
from typing import Literal, NamedTuple

from hlo_lab.ir.frames import Source, user_source

Framework = Literal["JAX", "PyTorch/XLA", "TensorFlow", ""]

_PACKAGE = Path(__file__).parents[2]
_LISTENERS = (
    str(_PACKAGE / "tools" / "metrics"),
    str(Path(__file__).with_name("monitoring.py")),
    __file__,
)


class Argument(NamedTuple):
    """What a framework's cache of compiles sees of one argument."""

    shape: tuple[object, ...] = ()
    dtype: str = ""
    sharding: str = ""
    static: str = ""
    """The repr of a value that is part of the program."""


class Call(NamedTuple):
    """A call that made JAX or TensorFlow trace or compile a function."""

    name: str
    defined_at: str = ""
    is_eager: bool = False
    """Whether it is one of JAX's own ops, called outside `jit`."""
    identity: int = 0
    """Differs between two function objects. It is 0 if that is not known."""
    arguments: Mapping[str, Argument] | None = None
    """By path."""
    caller: Source | None = None
    framework: Framework = "JAX"
    variant: str = ""
    """What tells apart the programs that come from one function, such as its backward pass."""
    wrappers: str = ""
    """Likewise, for the transforms that are inside the `jit`."""
    aliases: Mapping[str, str] = MappingProxyType({})
    """The user's path for an argument, where a library has passed it on under another."""
    structure: Mapping[str, str] = MappingProxyType({})
    """The pytree of each argument, with its static fields."""
    settings: Mapping[str, str] = MappingProxyType({})
    """The config flags that the program depends on."""
    is_warm: bool = False
    """Whether it was before the recording, so that it is only there to be compared with."""
    is_method: bool = False
    """Whether each object, such as a model, has a function of its own from this code."""
    uses_xla: bool = True

    @property
    def key(self) -> tuple[str, str]:
        """What tells its function from others of the same name."""
        return self.name, "JAX" if self.is_eager else self.defined_at


def stack(frame: FrameType | None = None) -> Iterator[FrameType]:
    """The frames from this one outwards. By default they are the calling thread's."""
    frame = frame or inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def caller(frame: FrameType | None = None) -> Source | None:
    """The innermost line of the user's."""
    return user_source(Source(x.f_code.co_filename, x.f_lineno) for x in stack(frame))


def is_own_work(frame: FrameType | None = None) -> bool:
    """Whether it is hlo-lab that calls the framework, as `hl.load` does to trace a program."""
    package = f"{_PACKAGE}{os.sep}"
    files = (x.f_code.co_filename for x in stack(frame))
    return any(file.startswith(package) and not file.startswith(_LISTENERS) for file in files)
