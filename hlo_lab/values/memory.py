"""How much memory the host has left."""

import re
from pathlib import Path

from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.wording import byte_size

_CGROUP = Path("/sys/fs/cgroup")
_CGROUP_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def available_bytes() -> int | None:
    """The free memory that both the machine and the container allow. None if neither says."""
    room = []
    if kibibytes := _number(Path("/proc/meminfo"), "MemAvailable:"):
        room.append(kibibytes * 1024)
    for limit_file, usage_file, field in _CGROUP_FILES:
        if limit := _number(_CGROUP / limit_file, ""):
            room.append(limit - (_number(_CGROUP / usage_file, field) or 0))
    return min(room, default=None)


def require_memory(size: int, what: str) -> None:
    """Raises `BackendError` rather than let this process, the user's kernel, run out of memory."""
    if size > 2**24 and (room := available_bytes()) is not None and size > room:
        raise BackendError(
            f"Not enough memory for {what}: it needs about {byte_size(size)}, "
            f"and {byte_size(room)} is free.",
            stage="prepare",
        )


def _number(path: Path, label: str) -> int | None:
    try:
        match = re.search(rf"^{label}\s*(\d+)\b", path.read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(match[1]) if match else None
