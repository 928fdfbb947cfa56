"""Has JAX lower the user's program, in the user's own process."""

import functools
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from hlo_lab.backends.xla.worker import pjrt
from hlo_lab.ir.errors import HloLabError

_unused_versions = itertools.count(2**30)


def read_program(
    source: Any, args: Sequence[Any] | None
) -> tuple[str, list[Any] | None, list[str]]:
    """The HLO of a function or a JAX object, its inputs if known, and the arguments not used.

    JAX made this HLO, so it is safe to print here.
    """
    text = text_of(source)
    if text is None and callable(source):
        source, args = lower(source, args or ())
        text = text_of(source)
    if text is None:
        raise HloLabError(f"JAX's {type(source).__name__} holds no HLO.")
    leaves, dropped = (None, []) if args is None else arguments_of(source, args)
    return text, leaves, dropped


def lower(function: Any, args: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Lowers a function. Also returns the arguments, with None (no leaves) for each static one.

    A jitted function gives the program that JAX would run. A plain one is traced afresh.
    """
    _hide_our_frames()
    if not hasattr(function, "lower"):
        # JAX keeps the first trace of each function, loop bodies included, whatever globals have
        # changed since. This setting is part of the key of those caches, and only a compile reads
        # it. A `jax.make_user_context` would empty the caches of the user's own calls.
        with pjrt.probe("jax_xla_profile_version", "jax._src.config")(next(_unused_versions)):
            return jax.jit(function, keep_unused=True).lower(*args), list(args)
    static = getattr(getattr(function, "_jit_info", None), "static_argnums", ())
    dynamic = [None if {n, n - len(args)} & set(static) else arg for n, arg in enumerate(args)]
    return function.lower(*args), dynamic


@functools.cache
def _hide_our_frames() -> None:
    """Otherwise JAX takes this file for the user's, and puts its lines in the metadata."""
    pjrt.probe("register_exclusion", "jax._src.source_info_util")(
        f"{Path(__file__).parents[2]}{os.sep}"
    )


def text_of(program: Any) -> str | None:
    """The HLO of one of JAX's stages, or of an object of jaxlib's."""
    if isinstance(program, jax.stages.Compiled):
        return pjrt.printed(program.runtime_executable().hlo_modules()[0])  # type: ignore[union-attr]
    if isinstance(program, jax.stages.Traced):
        program = program.lower()
    if isinstance(program, jax.stages.Lowered):
        text = pjrt.printed(program.compiler_ir("hlo").get_hlo_module())  # type: ignore[union-attr]
        return pjrt.with_counts(text, program.compiler_ir())
    if hasattr(program, "mlir_module_serialized"):
        return pjrt.text_of_stablehlo(program.mlir_module_serialized)
    if isinstance(program, pjrt.probe("Module", "jaxlib.mlir.ir")):
        return pjrt.text_of_mlir(program)
    if hasattr(program, "get_hlo_module"):
        program = program.get_hlo_module()
    return pjrt.printed(program) if hasattr(program, "as_serialized_hlo_module_proto") else None


def arguments_of(program: Any, args: Sequence[Any]) -> tuple[list[Any] | None, list[str]]:
    """The arrays that the program takes, unless some are abstract, and the names of the rest."""
    if hasattr(program, "in_tree") and program.in_tree.children()[1].num_leaves:
        raise ValueError("it was lowered with keyword arguments, whose order args= cannot give")
    lowering = getattr(program, "_lowering", None)
    leaves = jax.tree.leaves_with_path(tuple(args))
    kept = getattr(getattr(program, "_executable", None), "_kept_var_idx", range(len(leaves)))
    kept = getattr(lowering, "compile_args", {}).get("kept_var_idx", kept)
    # JAX may pass the function's constants as arguments, before its own.
    constants = list(getattr(lowering, "const_args", ()))
    numbered = list(enumerate(leaves, len(constants)))
    used = [leaf for number, (_, leaf) in numbered if number in kept]
    dropped = [f"args{jax.tree_util.keystr(path)}" for n, (path, _) in numbered if n not in kept]
    if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in used):
        return None, dropped
    return [_key_data(value) for value in constants + used], dropped


def _key_data(value: Any) -> Any:
    is_key = isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(value) if is_key else value
