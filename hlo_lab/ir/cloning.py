"""Names for instructions and computations that the user did not write."""

import re
from collections import Counter
from collections.abc import Iterable


class FreshNames:
    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._tries: Counter[str] = Counter()

    def __call__(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._tries[wanted] += 1
            name = f"{wanted}.{self._tries[wanted]}"
        self._taken.add(name)
        return name


def legal_name(name: str) -> str:
    """With `_` for what XLA's parser does not take in a name."""
    return re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_.\-]", "_", name)
