"""The details of a layout. The sizes follow from XLA's `docs/tiled_layout.md`, worked by hand."""

import math

import pytest

from hlo_lab.ir import tiling
from hlo_lab.syntax.shapes import shape_at
from support import python


@pytest.mark.parametrize(
    ("text", "padded"),
    [
        ("f32[3,5]", (3, 5)),
        ("f32[3,5]{1,0:T(2,2)}", (4, 6)),
        ("f32[3,5]{0,1:T(8,128)}", (128, 8)),
        ("f32[7,3,5]{2,1,0:T(8,128)S(1)}", (7, 8, 128)),
        ("bf16[1000]{0:T(1024)(128)(2,1)}", (1024,)),
        # The second tile pads each of the first, from 2 rows to 4.
        ("pred[6,128]{1,0:T(2,128)(4,1)}", (12, 128)),
    ],
)
def test_all_tiles_pad(text, padded):
    shape = shape_at(text)
    assert tiling.padded_dimensions(shape) == padded
    assert tiling.stored_count(shape) == math.prod(padded)


@pytest.mark.parametrize(
    ("text", "padded", "stored"),
    [
        ("f32[2,7,8,11,10]{4,3,2,1,0:T(*,*,2,*,3)}", (2, 7, 8, 11, 10), 112 * 111),
        ("f32[100]{0:T(8,128)}", (128,), 8 * 128),
        ("f32[]{:T(256)}", (), 256),
    ],
)
def test_padding_that_belongs_to_no_dimension(text, padded, stored):
    shape = shape_at(text)
    assert (tiling.padded_dimensions(shape), tiling.stored_count(shape)) == (padded, stored)


def test_details():
    shape = shape_at("s4[3,5]{1,0:T(8,128)(2,1)E(4)S(5)}")
    assert tiling.layout_details(shape) == [("T", "(8,128)(2,1)"), ("E", "(4)"), ("S", "(5)")]
    assert (tiling.memory_space(shape), tiling.first_tile(shape)) == (5, {0: 8, 1: 128})
    assert tiling.is_tiled(shape_at(f"(f32[], {shape})"))
    assert not tiling.is_tiled(shape_at("f32[3]{0:S(1)}"))


def test_invalid_layouts():
    assert not tiling.has_sound_tiles(shape_at("f32[3,5]{1,0:T(2,*)}"))
    assert tiling.padded_dimensions(shape_at("f32[3,5]{7,0:T(2,2)}")) == (3, 5)


def test_the_ir_loads_with_the_standard_library_alone():
    code = """
import importlib, pkgutil, sys, hlo_lab.ir
for found in pkgutil.iter_modules(hlo_lab.ir.__path__, "hlo_lab.ir."):
    importlib.import_module(found.name)
print(sorted({"numpy", "hlo_lab.ops", "hlo_lab.values"} & set(sys.modules)))
"""
    assert python(code) == "[]"
