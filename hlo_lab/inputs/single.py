"""Goes once nothing imports it."""

from hlo_lab.inputs.contents import load_module

__all__ = ["load_module"]
