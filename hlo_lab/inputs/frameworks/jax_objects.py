"""Functions, models, and what JAX makes of them. Importing this does not import jax."""

import contextlib
import linecache
import struct
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hlo_lab.inputs.candidates import read_printed
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import Source, is_library
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import printable, shorten

_MLIR_MODULE_SLOT = 30
_UNBOUND = ("CallCompactUnboundModuleError", "CallSetupUnboundModuleError")


def is_jax_object(source: object) -> bool:
    """Whether this is a function, a model or one of JAX's stages."""
    library = type(source).__module__.partition(".")[0]
    if library in ("flax", "equinox"):
        return callable(source) or hasattr(source, "lowered") or hasattr(source, "traced")
    return callable(source) or library in ("jax", "jaxlib")


def read_jax_object(
    source: object, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> Module:
    """Lowers a function, a model or a stage. The module keeps the arguments as its inputs."""
    from hlo_lab.inputs.frameworks import (
        checkpoint_names,
        jax_callbacks,
        jax_exported,
        jax_lowering,
        jax_signatures,
    )

    with _explained(source, lacks_arguments=args is None and kwargs is None):
        program = jax_lowering.lower(source, args, kwargs)
        stage = checkpoint_names.lowered_with_names(program.traced) or program.stage
        text = jax_lowering.text_of(stage)
    if text is None:
        raise HloLabError(f"JAX's {type(source).__name__} holds no HLO.")
    module = checkpoint_names.with_checkpoint_names(read_printed(text, _name_of(source)))
    module = jax_callbacks.with_callbacks(module, stage)
    module = replace(module, is_live=not jax_exported.is_deserialised(source))
    return jax_signatures.with_signature(module, program, args, kwargs)


def stage_of(source: object, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None) -> Any:
    """JAX's own `Lowered` of a program, or the `Compiled` that it is. None if it has neither."""
    from hlo_lab.inputs.frameworks import jax_lowering

    with _explained(source, lacks_arguments=args is None and kwargs is None):
        stage = jax_lowering.lower(source, args, kwargs).stage
    return stage if hasattr(stage, "cost_analysis") and hasattr(stage, "args_info") else None


def exported_bytecode(data: bytes) -> bytes | None:
    """The StableHLO in what `Exported.serialize` wrote, which is a FlatBuffer. Else None."""

    def number(kind: str, position: int) -> int:
        return int(struct.unpack_from(f"<{kind}", data, max(position, 0))[0])

    try:
        table = number("I", 0)
        field = table + number("H", table - number("i", table) + _MLIR_MODULE_SLOT)
        start = field + number("I", field) + 4
        return (
            data[start : start + number("I", start - 4)]
            if data.startswith(b"ML\xefR", start)
            else None
        )
    except struct.error:
        return None


def _name_of(source: object) -> str:
    name = getattr(getattr(source, "func", source), "__name__", None)
    return f"<{name.strip('<>') if isinstance(name, str) else type(source).__name__}>"


@contextlib.contextmanager
def _explained(source: object, lacks_arguments: bool) -> Iterator[None]:
    """Turns what tracing raises into an error that starts with the user's line."""
    try:
        yield
    except HloLabError:
        raise
    except Exception as error:
        hint = ""
        if lacks_arguments and callable(source):
            hint = " Pass its arguments with hl.load(function, args=...)."
        elif type(error).__name__ in _UNBOUND:
            hint = " For a module of Linen, pass model.apply, with args=(variables, ...)."
        elif "trace level" in str(error):
            hint = " Pass the NNX objects that it changes as arguments."
        reason = shorten(f"{type(error).__name__}: {error}", 1000)
        raise HloLabError(
            f"JAX could not lower {_name_of(source)}.{hint}\n{_place_of(error)}{reason}"
        ) from error


def _place_of(error: Exception) -> str:
    """The innermost of the user's lines in a traceback, with its code."""
    frames = [Source(x.f_code.co_filename, n) for x, n in traceback.walk_tb(error.__traceback__)]
    for source in reversed(frames):
        if not is_library(source.file):
            return f"{source}: {printable(linecache.getline(*source).strip())}\n"
    return ""
