"""How `Memory` is shown."""

from hlo_lab.tools.memory.page import html
from hlo_lab.tools.memory.report import text
from hlo_lab.tools.memory.tables import buffer_frame, frame, live_frame

__all__ = ["buffer_frame", "frame", "html", "live_frame", "text"]
