"""The inputs that a snapshot holds, as NumPy arrays."""

from typing import Any

import numpy as np

from hlo_lab.inputs.protos.outline import read_shape
from hlo_lab.inputs.protos.schema import ENUMS, MESSAGES
from hlo_lab.inputs.protos.wire import Message
from hlo_lab.ir.shapes import ELEMENT_TYPES, ArrayShape, Shape, TupleShape
from hlo_lab.ir.tiling import major_to_minor
from hlo_lab.ir.tuple_tree import unflatten
from hlo_lab.values.dtypes import Array, dtype_of

_TILED = ENUMS["ShardingType"]["OTHER"]


def read_literal(literal: Message, shape: Shape | None = None) -> object:
    """The value of a `LiteralProto`. Raises ValueError if the data does not fit the shape."""
    shape = shape or read_shape(literal.message("shape"))
    if isinstance(shape, TupleShape):
        pairs = zip(literal.messages("tuple_literals"), shape.elements, strict=True)
        return tuple(read_literal(*pair) for pair in pairs)
    assert isinstance(shape, ArrayShape)
    if shape.is_token:
        return None
    name = f"{shape.element_type}s"
    if name not in MESSAGES["Literal"]:
        raise ValueError(f"the type {shape.element_type} is not known")
    data, dtype = b"".join(literal.payloads(name)), dtype_of(shape.element_type)
    if MESSAGES["Literal"][name].type in ("int64", "uint64", "bool"):
        flat = _varints(data).astype(dtype)
    else:
        flat = _narrow(np.frombuffer(data, np.uint8), shape).view(dtype)
    return _arranged(flat, shape, literal.integers("dynamic_sizes"))


def read_streamed(data: memoryview) -> object:
    """A literal as XLA streams it after a large snapshot: a shape's size, the shape, the data."""
    position = 8 + int.from_bytes(data[:8], "little")

    def take(size: int) -> Array:
        nonlocal position
        position += size
        if size < 0 or position > len(data):
            raise ValueError("the data is cut short")
        return np.frombuffer(data[position - size : position], np.uint8)

    def value(shape: ArrayShape) -> object:
        if shape.is_token:
            return None
        dtype, count = dtype_of(shape.element_type), shape.element_count
        sizes = take(4 * shape.rank).view("<i4").tolist() if shape.dynamic else []
        bits = 1 if shape.element_type == "pred" else ELEMENT_TYPES[shape.element_type].bits
        raw = take(-(-count * bits // 8))
        if bits < 8:
            shifts = np.arange(0, 8, bits, dtype=np.uint8)
            raw = (raw[:, None] >> shifts & 2**bits - 1).ravel()[:count]
        return _arranged(raw.view(dtype), shape, sizes)

    whole = read_shape(Message("Shape", data[8:position]))
    return unflatten(whole, map(value, whole.leaves()))


def assemble(shards: list[object], sharding: Message, shape: Shape) -> object:
    """The whole value of a parameter, from its part on each device."""
    first = shards[0]
    if not isinstance(shape, ArrayShape) or not isinstance(first, np.ndarray):
        return first
    if first.shape == shape.dimensions or sharding.integer("type") != _TILED:
        return first
    grid = sharding.integers("tile_assignment_dimensions")
    devices = np.array(sharding.integers("tile_assignment_devices"), int)
    if not devices.size:
        devices = np.arange(len(shards)).reshape(sharding.integers("iota_reshape_dims"))
        devices = devices.transpose(sharding.integers("iota_transpose_perm"))
    if not shape.rank or len(grid) < shape.rank or set(devices.flat) != set(range(len(shards))):
        raise ValueError("the shards do not match the sharding")
    # Devices along any further axes hold copies.
    owners = devices.reshape(*grid[: shape.rank], -1)[..., 0]
    whole: Array = np.block(_nested(owners.tolist(), shards))
    return whole[tuple(slice(size) for size in shape.dimensions)]


def _nested(owners: object, shards: list[object]) -> list[Any]:
    assert isinstance(owners, list)
    return [shards[owner] if isinstance(owner, int) else _nested(owner, shards) for owner in owners]


def _varints(data: bytes) -> Array:
    groups = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(groups < 128)
    if not ends.size:
        return np.zeros(0, np.uint64)
    starts = np.concatenate([[0], ends[:-1] + 1])
    offsets = np.arange(ends[-1] + 1) - np.repeat(starts, ends - starts + 1)
    parts = (groups[: ends[-1] + 1] & 127).astype(np.uint64) << (7 * offsets).astype(np.uint64)
    return np.add.reduceat(parts, starts)


def _narrow(raw: Array, shape: ArrayShape) -> Array:
    """An element of under 8 bits has a byte to itself, whose high bits may repeat its sign."""
    bits = ELEMENT_TYPES[shape.element_type].bits
    return raw & 2**bits - 1 if bits < 8 else raw


def _arranged(flat: Array, shape: ArrayShape, sizes: list[int]) -> Array:
    """From the order in memory to the logical one, at the real size."""
    if flat.size != shape.element_count or min(shape.dimensions, default=0) < 0:
        raise ValueError(f"{shape.text(layout=False)} has {flat.size:,} elements of data")
    major_first = major_to_minor(shape)
    array = flat.reshape([shape.dimensions[axis] for axis in major_first])
    array = array.transpose(np.argsort(major_first).astype(int))
    return np.array(array[tuple(slice(size) for size in sizes[: shape.rank])], order="C")
