"""Why JAX or TensorFlow compiled a function again, from the arguments of its calls."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from hlo_lab.backends.xla.calls import Argument, Call
from hlo_lab.ir.wording import file_and_line, listing
from hlo_lab.tools.metrics.advice import Cause
from hlo_lab.tools.metrics.recompiles import (
    Explanation,
    Recompile,
    causes,
    explanation,
    from_to,
    shape_changes,
)

_USUAL_EAGER_COMPILES = 5
"""Up to this many from one line, as of `jnp.ones`, need no explanation."""
_USUAL_OWNERS = 4
"""Up to this many models or layers may each compile the same method for the same arguments."""
_MOST_COMPARED = 200

_Change = tuple[str, str, Cause]
"""What changed, how, and the kind of change."""


def function_labels(calls: Sequence[Call]) -> dict[tuple[str, str], str]:
    """A name for each function, by its `key`. Two of one name are told apart by their lines."""
    keys = dict.fromkeys(call.key for call in calls if not call.is_eager)
    uses = Counter(name for name, _ in keys)
    own = {(name, at): f"{name} at {at}" if uses[name] > 1 else name for name, at in keys}
    return own | {call.key: f"{call.name} (eager)" for call in calls if call.is_eager}


def recompiles_in_calls(calls: Sequence[Call]) -> list[Recompile]:
    """The recompiles among live calls, those of the user's functions first."""
    names, groups = function_labels(calls), dict[object, list[Call]]()
    for call in sorted(calls, key=lambda call: call.is_eager):
        # One op serves many lines, which have nothing to do with each other.
        groups.setdefault(
            (call.key, call.variant, call.wrappers, call.is_eager and call.caller), []
        ).append(call)
    found = []
    for own in (program for group in groups.values() for program in _programs(group)):
        if own[0].is_eager and len(own) <= _USUAL_EAGER_COMPILES:
            continue
        again = [number for number, call in enumerate(own) if number and not call.is_warm]
        for repeats, number in enumerate(again, 1):
            call, earlier = own[number], own[max(0, number - _MOST_COMPARED) : number]
            explain = partial(explain_call, earlier, call)
            where, verb = file_and_line(call.caller), "compiled" if call.uses_xla else "was traced"
            found.append(Recompile(names[call.key], where, explain, repeats, _verb=verb))
    return found


def _programs(calls: list[Call]) -> list[list[Call]]:
    """Each model compiles its own step, unless there are so many that one is made for each call."""
    if not calls[0].is_method:
        return [calls]
    owners: dict[int, list[Call]] = {}
    for call in calls:
        owners.setdefault(call.identity, []).append(call)
    firsts = Counter(tuple((own[0].arguments or {}).items()) for own in owners.values())
    return [calls] if max(firsts.values()) > _USUAL_OWNERS else list(owners.values())


def closest(earlier: Sequence[Call], new: Call) -> Call:
    """The call that differs least from a new one, and of equals the latest."""
    return min(reversed(earlier), key=lambda old: len(changes(old, new)))


def explain_call(earlier: Sequence[Call], new: Call) -> Explanation:
    """Why a call compiled, though those before it had."""
    message, cause = _reason(closest(earlier, new), new)
    if new.variant.startswith("backward"):
        message += " (its backward pass)"
    return explanation(message, new.framework, cause, new.caller)


def _reason(old: Call, new: Call) -> tuple[str, Cause]:
    if old.arguments is None or new.arguments is None:
        version = f"this version of {new.framework}"
        return f"{version} does not show the arguments; compare the modules of a dump", "unknown"
    if found := changes(old, new):
        things: dict[str, list[str]] = {}
        for thing, change, _ in found:
            things.setdefault(new.aliases.get(thing, thing), []).append(change)
        return causes((thing, listing(own)) for thing, own in things.items()), found[0][2]
    same = "the arguments are as before"
    if new.is_eager:
        fix = "define that once, or put the call under jax.jit"
        return f"{same}, so it was given a function that was made anew: {fix}", "made anew"
    if old.identity != new.identity:
        fix = ": call jax.jit on it once" if new.framework == "JAX" else ""
        return f"{same}, but the function was made anew{fix}", "made anew"
    if not new.identity:
        return f"{same}, so the function was made anew, or a static argument changed", "made anew"
    if new.framework == "TensorFlow":
        others = "a Python object is not equal to its earlier self, or the device scope changed"
    else:
        others = "a static one is not equal to its earlier self, or a cache was cleared"
    return f"the arguments look as before: {others}", "value"


def changes(old: Call, new: Call) -> list[_Change]:
    """All that differs between two calls. A flag comes first, since it may change the types."""
    before, after = old.arguments or {}, new.arguments or {}
    found: list[_Change] = [
        (flag, from_to("config value", old.settings.get(flag, "undefined"), value), "setting")
        for flag, value in new.settings.items()
        if old.settings and old.settings.get(flag) != value
    ]
    for path in after:
        if path in before and before[path] != after[path]:
            found += ((path, *change) for change in _of_argument(before[path], after[path]))
    found += ((path, "new", "structure") for path in after if path not in before)
    found += ((path, "gone", "structure") for path in before if path not in after)
    return found or [
        (name, from_to("pytree", old.structure[name], tree), "structure")
        for name, tree in new.structure.items()
        if old.structure.get(name, tree) != tree
    ]


def _of_argument(old: Argument, new: Argument) -> Iterator[tuple[str, Cause]]:
    if old.static != new.static:
        yield from_to("static value", old.static or "an array", new.static or "an array"), "value"
        return
    if old.dtype != new.dtype:
        yield from_to("type", old.dtype, new.dtype), "type"
    yield from ((change, "shape") for change in shape_changes(old.shape, new.shape))
    if old.sharding != new.sharding:
        placed = old.sharding or "uncommitted", new.sharding or "uncommitted"
        yield from_to("sharding", *placed), "sharding"
