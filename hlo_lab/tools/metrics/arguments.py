"""Why JAX compiled a function again, from the arguments of its calls."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from hlo_lab.backends.xla.monitoring import Argument, Call
from hlo_lab.ir.wording import listing
from hlo_lab.tools.metrics.recompiles import Recompile, causes, changed

_USUAL_EAGER_COMPILES = 5
"""Up to this many from one line, as of `jnp.ones`, need no explanation."""


def labels(calls: Sequence[Call]) -> dict[tuple[str, str], str]:
    """A name for each function, by its `key`. Two of one name are told apart by their lines."""
    keys = dict.fromkeys(call.key for call in calls if not call.is_eager)
    uses = Counter(name for name, _ in keys)
    own = {(name, at): f"{name} at {at}" if uses[name] > 1 else name for name, at in keys}
    return own | {call.key: f"{call.name} (eager)" for call in calls if call.is_eager}


def find_recompiles(calls: Sequence[Call]) -> list[Recompile]:
    """Those of the user's functions come first."""
    names, groups = labels(calls), dict[object, list[Call]]()
    for call in sorted(calls, key=lambda call: call.is_eager):
        # One op serves many lines, which have nothing to do with each other.
        groups.setdefault((call.key, call.is_eager and call.caller), []).append(call)
    return [
        Recompile(names[call.key], call.caller, partial(_reason, own, number))
        for own in groups.values()
        if not own[0].is_eager or len(own) > _USUAL_EAGER_COMPILES
        for number, call in enumerate(own[1:], 1)
    ]


def _reason(calls: list[Call], known: int) -> str:
    old, new = calls[known - 1], calls[known]
    if old.arguments is None or new.arguments is None:
        return "this version of JAX does not show the arguments; compare the modules of a dump"
    same = (x for x in reversed(calls[:known]) if x.arguments == new.arguments)
    if (twin := next(same, None)) is None:
        return causes(_changes(old.arguments, new.arguments))
    if new.is_eager:
        return (
            "the arguments are as before, so it was given a function that was made anew: "
            "define that once, or put the call under jax.jit"
        )
    if twin.identity != new.identity:
        return (
            "the arguments are as before, but the function was made anew: call jax.jit on it once"
        )
    return (
        "the arguments look as before: a static one is not equal to its earlier self, a setting "
        "of JAX changed, or a cache was cleared"
    )


def _changes(old: dict[str, Argument], new: dict[str, Argument]) -> Iterator[tuple[str, str]]:
    for name in new:
        if name in old and (parts := list(_of_argument(old[name], new[name]))):
            yield name, listing(parts)
    yield from ((name, "new") for name in new if name not in old)
    yield from ((name, "gone") for name in old if name not in new)


def _of_argument(old: Argument, new: Argument) -> Iterator[str]:
    if old.static != new.static:
        yield changed("static value", old.static, new.static)
        return
    if old.dtype != new.dtype:
        yield changed("type", old.dtype, new.dtype)
    if len(old.shape) != len(new.shape):
        yield changed("shape", str(old.shape), str(new.shape))
    else:
        sizes = enumerate(zip(old.shape, new.shape, strict=True))
        yield from (f"dimension {axis} from {a} to {b}" for axis, (a, b) in sizes if a != b)
    if old.sharding != new.sharding:
        yield changed("sharding", old.sharding or "uncommitted", new.sharding or "uncommitted")
