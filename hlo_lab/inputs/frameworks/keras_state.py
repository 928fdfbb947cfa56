"""Undoes what a first call does to Keras's objects: it builds layers and optimisers."""

import random
import sys
from collections.abc import Iterable
from typing import Any

_CONTAINERS = (dict, list, set)


class Unbuilt:
    """The attributes that some objects have now, if one of them is Keras's and is not built."""

    def __init__(self, objects: Iterable[Any]) -> None:
        keras = sys.modules.get("keras")
        kinds = (keras.layers.Layer, keras.Optimizer, keras.Metric) if keras else ()
        own = [x for x in objects if isinstance(x, kinds)]
        self._unbuilt = [x for x in own if not getattr(x, "built", True)]
        self._random = random.getstate()
        self._saved: dict[int, tuple[Any, Any, Any]] = {}
        pending = [vars(x) for x in own] if self._unbuilt else []
        while pending:
            value = pending.pop()
            kind = next((x for x in _CONTAINERS if issubclass(type(value), x)), None)
            if id(value) in self._saved:
                continue
            if kind:
                # The base class's methods are used, since a subclass tracks what is put back.
                copy: Any = dict(dict.items(value)) if kind is dict else kind.copy(value)
                self._saved[id(value)] = kind, value, copy
                pending += copy.values() if kind is dict else copy
            elif isinstance(value, tuple):
                pending += value
            elif isinstance(value, dict):  # TensorFlow's proxy of one.
                pending.append(getattr(value, "__wrapped__", None))
            if (kind or type(value).__name__ == "Tracker") and hasattr(value, "__dict__"):
                pending.append(vars(value))

    def restore(self) -> bool:
        """Puts the attributes back if anything has been built, and says whether it has."""
        if not any(x.built for x in self._unbuilt):
            return False
        for kind, value, copy in self._saved.values():
            kind.clear(value)
            (kind.extend if kind is list else kind.update)(value, copy)
        # Keras seeds its initialisers from this, so the first real call gets the same weights.
        random.setstate(self._random)
        return True
