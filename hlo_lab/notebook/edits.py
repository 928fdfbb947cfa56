"""What was typed in a playground, found again when its cell runs.

`widgets/playground_edits.js` writes each edit into the cell's metadata. It is saved with the
notebook, and JupyterLab sends it with each request to run the cell. The kernel remembers edits
too, for front ends that do neither.
"""

import hashlib
from typing import Any, TypedDict, TypeGuard, get_type_hints

from IPython.core.getipython import get_ipython

_METADATA_KEY = "hlo_lab_edits"


class Edit(TypedDict):
    key: str
    """Stands for the source that was edited. An edit never replaces another source."""
    slot: int
    """How many playgrounds the cell made before this one."""
    text: str
    isInUse: bool
    """Whether the playground starts with it, or only offers it."""
    time: int
    """In milliseconds, by the browser's clock. The newest edit counts."""


_remembered: dict[str, dict[str, Edit]] = {}
"""By cell, and then by key."""
_made: dict[str, list[str]] = {}
"""For the request that is running, a digest of the source of each playground that it has made."""


class KeptEdit:
    """The edit of a playground that the running cell makes from `source`."""

    def __init__(self, source: str) -> None:
        request = getattr(get_ipython(), "parent_header", None) or {}
        metadata = request.get("metadata") or {}
        cell = metadata.get("cellId") or request.get("content", {}).get("code", "")
        digest = hashlib.sha256(source.encode(errors="replace")).hexdigest()[:16]
        earlier = _made_by(request["header"]["msg_id"]) if cell else []
        key, slot = f"{digest}.{earlier.count(digest)}", len(earlier)
        earlier.append(digest)
        self.place = {"cell": metadata.get("cellId", ""), "key": key, "slot": slot}
        self._of_cell = _remembered.setdefault(cell, {}) if cell else {}
        stored = metadata.get(_METADATA_KEY)
        edits = [*self._of_cell.values(), *(stored if isinstance(stored, list) else ())]
        self.edit = _chosen(list(filter(_is_edit, edits)), key, slot)

    def text_or(self, original: str) -> str:
        """The text that the playground starts with."""
        return self.edit["text"] if self.edit and self.edit["isInUse"] else original

    def keep(self, edit: object) -> None:
        """Takes what a browser sent."""
        if _is_edit(edit):
            self.edit = self._of_cell[edit["key"]] = edit


def _made_by(request_id: str) -> list[str]:
    if request_id not in _made:
        _made.clear()
    return _made.setdefault(request_id, [])


def _chosen(edits: list[Edit], key: str, slot: int) -> Edit | None:
    """The newest edit of this source, or else one of the source that it replaced, to offer."""
    newest_first = sorted(edits, key=lambda edit: -edit["time"])
    for edit in newest_first:
        if edit["key"] == key:
            return edit
    for edit in newest_first:
        if edit["slot"] == slot:
            return {**edit, "key": key, "isInUse": False}
    return None


def _is_edit(value: Any) -> TypeGuard[Edit]:
    """Metadata is anyone's to change."""
    fields = get_type_hints(Edit).items()
    return isinstance(value, dict) and all(type(value.get(name)) is kind for name, kind in fields)
