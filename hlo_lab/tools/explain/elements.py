"""The picture of an instruction: which elements of its operands make each one of its result.

That is found by experiment: all data is 1, one element at a time becomes 2, and the op's own kernel
shows what changes.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from hlo_lab.analysis.uses import Obstacle
from hlo_lab.backends.reference.dynamic_arrays import projected
from hlo_lab.backends.reference.interpreter import Interpreter, Setting
from hlo_lab.backends.reference.plan import Planner
from hlo_lab.backends.reference.settings import Limits
from hlo_lab.ir.shapes import ELEMENT_TYPES, UNBOUNDED, ArrayShape
from hlo_lab.ir.tiling import has_sound_layout, has_sound_tiles, stored_count, tile_steps
from hlo_lab.ir.wording import listing, shorten
from hlo_lab.ops.op import Op, signature_of
from hlo_lab.ops.windows import Span, windows
from hlo_lab.tools.explain.pictures import (
    Cell,
    Grid,
    Index,
    Picture,
    bracketed,
    grid,
    is_comfortable,
)
from hlo_lab.tools.explain.scaled_down import (
    DrawnExample,
    drawable,
    scalar_computations,
    simplified,
)
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array, widened

COLUMNS = ("result", "operand", "element", "scaled")
_MOST_DIMENSIONS = 12


def _arguments(example: DrawnExample, known: Mapping[int, Array]) -> list[Array]:
    """Ones for the data operands, and the known values or else samples for the indices."""
    arrays: list[Array] = [np.ones(x.dimensions, np.float32) for x in example.operands]
    random = np.random.default_rng(0)
    if example.opcode == "select-and-scatter":
        sample = random.permutation(arrays[0].size).reshape(arrays[0].shape)
        return [np.asarray(known.get(0, sample), np.float32), *arrays[1:]]
    for number in example.steering:
        arrays[number] = np.zeros(arrays[number].shape, np.int64)
    # The rarest index that the op takes to be in range, and on a tie, not 0.
    uses = Counter({0: 1})
    for number in (n for n in example.steering if n not in known):
        for place in np.ndindex(arrays[number].shape):
            choices = random.permutation(max(example.operands[0].dimensions)).tolist()
            for index in sorted(choices, key=uses.__getitem__):
                arrays[number][place] = index
                if not example.op.out_of_bounds(*arrays):
                    uses[index] += 2
                    break
    return [known.get(number, x) for number, x in enumerate(arrays)]


def _probe(example: DrawnExample, arrays: Sequence[Array]) -> list[Array]:
    """For each operand, a Boolean matrix that says what depends on its elements.

    It has a row for each of them, in row-major order, and a column for each of the result's.
    """
    op, arrays = example.op, [np.array(x) for x in arrays]
    setting = Setting(Planner(scalar_computations(), keeps_dead=False), Limits())
    machine = [Interpreter(setting)] if signature_of(type(op)).needs_machine else []

    def result() -> Array:
        return np.array(next(iter(leaves_of(op.evaluate(*machine, *arrays))))).ravel()

    def changed_by(x: Array, place: tuple[int, ...]) -> Array:
        x[place] = 2
        found = result()
        x[place] = 1
        return np.asarray(found != usual)

    usual = result()
    tables = {
        number: np.array([changed_by(x, place) for place in np.ndindex(x.shape)])
        for number, x in enumerate(arrays)
        if number not in example.steering
    }
    for number in example.steering:
        tables[number] = _steered(example, number, tables)
    return [tables[number] for number in range(len(arrays))]


def _steered(example: DrawnExample, number: int, tables: Mapping[int, Array]) -> Array:
    """The matrix of an index operand: the elements that an index finds or places depend on it."""
    op, shape = example.op, example.operands[number]
    marks = np.eye(shape.element_count, dtype=bool).reshape(-1, *shape.dimensions)
    dimensions = op.dynamic_dimensions(*op.operands)
    placed = {"scatter": 2, "dynamic-update-slice": 1, "select-and-scatter": 1}.get(example.opcode)
    if placed is None:
        target, axes = example.result, dimensions.result(0, example.result.rank)
    else:
        target = example.operands[placed]
        axes = dimensions.operand(placed, target.rank)
    own = dimensions.operand(number, shape.rank)

    def reached(mark: Array) -> Array:
        if example.opcode == "select-and-scatter":
            seen = windows(mark, op.window.spans, False).reshape(target.element_count, -1)
            return np.asarray(seen.any(1))
        return np.broadcast_to(projected(mark, own, axes), target.dimensions).ravel()

    table = np.array([reached(np.asarray(mark)) for mark in marks])
    return table if placed is None else np.asarray(table @ tables[placed])


@dataclass(frozen=True)
class Dependence:
    """Which elements of its operands make each element of an example's result."""

    example: DrawnExample
    is_scaled: bool
    tables: Sequence[Array]
    """As `_probe` gives them."""
    steering: dict[int, Array]
    notes: tuple[str, ...]

    def rows(self) -> Iterator[tuple[object, ...]]:
        """The values of `COLUMNS`, for each pair of a result's element and one of its sources."""
        example = self.example
        for column, place in enumerate(np.ndindex(example.result.dimensions)):
            for name, x, table in zip(example.names, example.operands, self.tables, strict=True):
                for index in np.argwhere(table[:, column].reshape(x.dimensions)).tolist():
                    yield place, name, tuple(index), self.is_scaled


def dependence_of(
    op: Op, names: Sequence[str], value_of: Callable[[str], Array | None]
) -> Dependence:
    """Finds the dependence for an op, scaled down if need be. Raises `Obstacle` if it cannot."""
    _require_drawable(op)
    real, kept = simplified(op, names)
    if op.opcode == "bitcast" and (why := _odd_bitcast(real.operands[0], real.result)):
        raise Obstacle(f"It is not drawn, since {why}.")
    if (example := drawable(real)) is None:
        raise Obstacle("It is not drawn: it has too many dimensions, even with each cut to 2.")
    notes = []
    if example is not real:
        notes.append(
            f"It is too large to draw. This is exact for a scaled-down example, `{example}`."
        )
    if len(kept) < len(names):
        notes.append("The first array is drawn, and the others are folded along with it.")
    if any(x.is_dynamic for x in (op.shape, *op.operands)):
        notes.append("Dynamic dimensions are drawn as if they were full.")
    found = {n: value_of(example.names[n]) for n in example.steering if example is real}
    known = {n: widened(value) for n, value in found.items() if value is not None}
    arrays = _arguments(example, known)
    if made_up := list(dict.fromkeys(example.names[n] for n in example.steering if n not in known)):
        notes.append(f"Where elements go depends on {listing(made_up)}: its values are samples.")
    if example.opcode == "select-and-scatter":
        notes.append("It is drawn with a `select` that picks the first of the largest.")
    if out_of_bounds := example.op.out_of_bounds(*arrays):
        notes.append(f"Here it {out_of_bounds[1].replace('f32', example.result.element_type)}.")
    steering = {number: arrays[number] for number in example.steering}
    return Dependence(example, example is not real, _probe(example, arrays), steering, tuple(notes))


def _require_drawable(op: Op) -> None:
    shapes = [*op.operands, *op.shape.leaves()]
    sizes = {size for x in shapes for size in x.dimensions}
    why = ""
    if UNBOUNDED in sizes:
        why = "a dimension has no bound"
    elif 0 in sizes:
        why = "an array has no elements"
    elif max(x.rank for x in shapes) > _MOST_DIMENSIONS:
        why = "it has too many dimensions"
    elif op.opcode in ("dot", "convolution") and (
        len(op.operands) > 2 or "sparsity_config" in op.attributes
    ):
        why = "its operands are sparse or scaled"
    elif op.opcode == "bitcast" and not all(
        has_sound_layout(x) and has_sound_tiles(x) for x in shapes
    ):
        why = "a layout is not valid"
    if why:
        raise Obstacle(f"It is not drawn, since {why}.")


def _odd_bitcast(x: ArrayShape, result: ArrayShape) -> str:
    if ELEMENT_TYPES[x.element_type].bits != ELEMENT_TYPES[result.element_type].bits:
        return "it cuts up or joins elements"
    if x.element_count != result.element_count or stored_count(x) != stored_count(result):
        return "its two buffers differ in size"
    is_small = is_comfortable(x.dimensions) and is_comfortable(result.dimensions)
    if any(any(tile_steps(y)) for y in (x, result)) and not (is_small and stored_count(x) < 2**16):
        return "a scaled-down example would not have the same tiles"
    return ""


def picture(found: Dependence, name: str, values: Sequence[Array] = ()) -> Picture:
    """Draws a dependence. Without the `values` of operands and result, elements get numbers."""
    example = found.example
    shapes, names = (*example.operands, example.result), (*example.names, name)
    starts = [0, *accumulate(x.element_count for x in shapes)]
    table, first = np.concatenate(found.tables), starts[-2]
    owners = np.repeat(range(len(shapes)), [x.element_count for x in shapes])
    is_data = ~np.isin(owners[:first], example.steering)
    only = [np.flatnonzero(column & is_data) for column in table.T]
    is_copy = all(len(sources) == 1 for sources in only) and example.opcode != "select-and-scatter"
    if values:
        texts = [text for x in values for text in _texts(x)]
    else:
        texts = _numbered(found) if is_copy else [""] * first
        for number, x in found.steering.items():
            texts[starts[number] : starts[number + 1]] = _texts(x)
        texts += [texts[sources[0]] if is_copy else "" for sources in only]

    def cell(number: int, index: Index) -> Cell:
        offset = int(np.ravel_multi_index(index, shapes[number].dimensions)) if index else 0
        key, tip = starts[number] + offset, _element(names[number], index)
        if key < first:
            lights = tuple((first + np.flatnonzero(table[key])).tolist())
            return Cell(key, texts[key], tip, number, lights)
        hue = int(owners[only[offset][0]]) if is_copy else number
        lights = tuple(np.flatnonzero(table[:, offset]).tolist())
        return Cell(key, texts[key], tip, hue, lights, f"{tip} ← {_sources(found, offset)}")

    def drawn(number: int) -> Grid:
        title = f"{shorten(names[number], 30)}: {shapes[number]}"
        flat = _spatial(example, number)
        return grid(title, shapes[number].dimensions, lambda index: cell(number, index), flat)

    arrays = np.array([shapes[number].rank > 0 for number in owners[:first]])
    weights = table[arrays].sum(0)
    richest = np.flatnonzero(weights == weights.max())
    places = np.argwhere(weights.reshape(example.result.dimensions) == weights.max())
    off_centre = np.abs(places - np.array(example.result.dimensions) // 2).sum(1)
    chosen = first + int(richest[off_centre.argmin()])
    return Picture(tuple(map(drawn, range(len(shapes)))), chosen, found.notes)


def _texts(x: Array) -> list[str]:
    return [f"{number:g}" for number in np.ravel(x).tolist()]


def _numbered(found: Dependence) -> list[str]:
    """The elements that are copied, counted through all operands. A lone scalar is a dot."""
    texts: list[str] = []
    for x in found.example.operands:
        texts += [str(len(texts) + n) for n in range(x.element_count)] if x.rank else ["•"]
    return texts


def _spatial(example: DrawnExample, number: int) -> Sequence[int]:
    """The axes along which a window slides."""
    if example.opcode == "convolution":
        labels = example.op.dim_labels
        _, feature, *space = (labels.input, labels.kernel, labels.output)[number]
        return space if len(space) > 1 else [feature, *space] if space else ()
    if hasattr(example.op, "window") and (*example.operands, example.result)[number].rank > 2:
        moving = [axis for axis, span in enumerate(example.op.window.spans) if span != Span()]
        return moving if len(moving) > 1 else ()
    return ()


def _element(name: str, index: Sequence[object]) -> str:
    return shorten(name, 30) + (bracketed(index) if index else "")


def _sources(found: Dependence, column: int) -> str:
    example, parts = found.example, []
    for name, x, table in zip(example.names, example.operands, found.tables, strict=True):
        places = np.argwhere(table[:, column].reshape(x.dimensions))
        along = [np.unique(entries).tolist() for entries in places.T]
        runs = [_run(entries) for entries in along if entries]
        if len(places) == math.prod(map(len, along)) > 0 and all(runs):
            parts.append(_element(name, runs))
        else:
            parts += [_element(name, index) for index in places.tolist()]
    return listing(list(dict.fromkeys(parts))) or "padding alone"


def _run(entries: list[int]) -> str:
    """`2`, `0:4` or `1:6:2`, or nothing if the steps are uneven."""
    if len(entries) == 1:
        return str(entries[0])
    start, stop, step = entries[0], entries[-1] + 1, entries[1] - entries[0]
    is_even = entries == list(range(start, stop, step))
    return f"{start}:{stop}{f':{step}' if step > 1 else ''}" if is_even else ""
