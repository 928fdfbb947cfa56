"""Gives ten NaN bugs to `hl.trace` and `jax_debug_nans`, for the table in docs/nans.md."""

import contextlib
import io
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

import hlo_lab as hl

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import nan_bugs


def named_lines(function: Callable[..., Any], args: Any, infs: bool) -> set[int] | None:
    """The innermost line of the program in each traceback of the error. None if there is none.

    For an op of the backward pass, JAX chains a second traceback that shows the forward line.
    """
    jax.clear_caches()
    args = jax.tree.map(jax.numpy.asarray, args)  # Or NumPy would do some of the ops, unwatched.
    try:
        with jax.debug_nans(True), jax.debug_infs(infs), contextlib.redirect_stdout(io.StringIO()):
            jax.block_until_ready(function(*args))
    except FloatingPointError as raised:
        lines, seen = set(), set()
        error: BaseException | None = raised
        while error and id(error) not in seen:
            seen.add(id(error))
            frames = traceback.extract_tb(error.__traceback__)
            lines.update([x.lineno or 0 for x in frames if x.filename == nan_bugs.__file__][-1:])
            error = error.__cause__ or error.__context__
        return lines
    return None


def verdict(bug: Any, transform: Callable[..., Any], *, infs: bool = False) -> str:
    """What `jax_debug_nans` does with the bug, and with the cured program."""
    function, args = bug.make(cured=False)
    lines = named_lines(transform(function), args, infs)
    if lines is None:
        words = "does not raise"
    elif bug.line() in lines:
        words = "right line"
    elif lines:
        text = Path(nan_bugs.__file__).read_text("utf-8").split("\n")[max(lines) - 1]
        words = f"names `{text.strip()}`"
    else:
        words = "names no line"
    function, args = bug.make(cured=True)
    is_quiet = named_lines(transform(function), args, infs) is None
    return words if is_quiet else f"{words}; raises when cured too"


def main() -> int:
    jax.config.update("jax_num_cpu_devices", 4)
    print(f"jax {jax.__version__}")
    print("| Bug | `hl.trace` | `jax_debug_nans` | without `jit` | with `jax_debug_infs` too |")
    print("|---|---|---|---|---|")
    wrong = 0
    for bug in nan_bugs.TEN.values():
        function, args = bug.make(cured=False)
        found = hl.trace(function, args=args).first_nan
        is_right = bool(found and found.source and found.source.line == bug.line())
        function, args = bug.make(cured=True)
        is_right &= hl.trace(function, args=args).first_nan is None
        wrong += not is_right
        theirs = verdict(bug, jax.jit), verdict(bug, lambda f: f), verdict(bug, jax.jit, infs=True)
        ours = "right line" if is_right else "wrong"
        print(f"| {bug.title} | {ours} | {' | '.join(theirs)} |", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
