"""Each function adds a random op that moves, folds or ranks elements."""

import math

import numpy as np

from support.builder_moves.inputs import foldable, indices, parts, sliding
from support.builder_programs import (
    ALL,
    FLOATS,
    INTEGERS,
    NUMBERS,
    ORDERED,
    REAL,
)


def iota(p):
    sizes = p.sizes(1)
    p.keep(p.b.iota(f"{p.pick(NUMBERS)}{sizes}", p.between(0, len(sizes) - 1)))


def broadcast(p):
    sizes = p.sizes()
    places = p.some(range(len(sizes)))
    x = p.edgy(p.pick(ALL), [p.pick((sizes[to], sizes[to], 1)) for to in places])
    p.keep(p.b.broadcast(x, sizes, places), signs_zeros=True)


def rearrange(p):
    x = p.operand()
    x = p.b.transpose(x, p.shuffled(range(x.shape.rank)))
    x = p.b.reverse(x, p.some(range(x.shape.rank)))
    sizes = p.shuffled(x.shape.dimensions)
    cut = p.between(0, len(sizes))
    p.keep(p.b.reshape(x, [math.prod(sizes[:cut]), *sizes[cut:]]), signs_zeros=True)


def cut(p):
    x = p.operand()
    ends = [
        sorted((p.between(0, size), p.pick((size, p.between(0, size))))) for size in parts(x)[1]
    ]
    p.keep(p.b.slice(x, slice=[(*end, p.between(1, 3)) for end in ends]), signs_zeros=True)


def concatenate(p):
    x = p.operand(least_rank=1)
    kind, sizes = parts(x)
    axis = p.between(0, len(sizes) - 1)
    rest = [[*sizes[:axis], p.size(), *sizes[axis + 1 :]] for _ in range(p.between(0, 3))]
    p.keep(p.b.concatenate([x, *(p.edgy(kind, other) for other in rest)], axis), signs_zeros=True)


def pad(p):
    x = p.operand(least_rank=1)
    edges = []
    for size in x.shape.dimensions:
        interior = p.pick((0, 0, 1, 2))
        room = size + max(size - 1, 0) * interior
        low = p.between(-min(room, 2), 2)
        edges.append((low, p.between(-min(room + min(low, 0), 2), 2), interior))
    p.keep(p.b.pad(x, p.edgy(x.shape.element_type, []), edges), signs_zeros=True)


def dynamic_slices(p):
    x = p.operand()
    kind = p.pick(INTEGERS)
    sizes = [p.between(min(size, p.size()) > 0, size) for size in x.shape.dimensions]
    starts = [indices(p, kind, []) for _ in sizes]
    p.keep(p.b.dynamic_slice(x, starts, sizes), signs_zeros=True)
    p.keep(p.b.dynamic_update_slice(x, p.edgy(x.shape.element_type, sizes), starts))


def _scheme(p, sizes):
    """What gather and scatter share: indices, the attributes in order, and the windowed sizes."""
    choices = ("kept", "kept", "collapsed", "collapsed", "batching")
    roles = [p.pick(choices) if size else "kept" for size in sizes]
    kept, collapsed, batching = (
        [axis for axis, role in enumerate(roles) if role == wanted]
        for wanted in ("kept", "collapsed", "batching")
    )
    indexed = p.shuffled(kept + collapsed)[: p.between(1, 3)]
    batch = p.shuffled([*((sizes[n], n) for n in batching), *((n, None) for n in p.sizes(0, 2))])
    vector = p.between(0, len(batch))
    axes = [*batch[:vector], (len(indexed), None), *batch[vector:]]
    if len(indexed) == 1 and vector == len(batch) and p.chance():
        axes.pop()
    partners = [[source for _, source in axes].index(axis) for axis in batching]
    window = [
        p.between(p.chance(0.95) * min(size, 1), size) if axis in kept else 1
        for axis, size in enumerate(sizes)
    ]
    rank = len(batch) + len(kept)
    offsets = sorted(p.shuffled(range(rank))[: len(kept)])
    runs = iter(size for size, _ in batch), iter(window[axis] for axis in kept)
    windowed = [next(runs[axis in offsets]) for axis in range(rank)]
    at = indices(p, p.pick(INTEGERS), [size for size, _ in axes])
    return at, (offsets, collapsed, indexed, vector, batching, partners), window, windowed


def gather(p):
    x = p.edgy(p.pick(ALL), sizes := p.sizes(1))
    at, (*numbers, batching, partners), window, _ = _scheme(p, sizes)
    batched = {"operand_batching_dims": batching, "start_indices_batching_dims": partners}
    p.keep(p.b.gather(x, at, *numbers, window, **batched), signs_zeros=True)


def _folder(p, kind):
    """An opcode whose order does not matter, and its neutral value."""
    if kind == "pred":
        return p.pick((("and", True), ("or", False), ("xor", False)))
    choices = [("add", 0)]
    if kind in FLOATS:
        choices += [("maximum", -np.inf), ("minimum", np.inf)]
    if kind in INTEGERS:
        limits = np.iinfo(f"{'u' * (kind[0] == 'u')}int{kind[1:]}")
        choices += [("maximum", limits.min), ("minimum", limits.max), ("multiply", 1)]
        choices += [("or", 0), ("xor", 0)]
    return p.pick(choices)


def scatter(p):
    kinds, sizes = [p.pick(ALL) for _ in range(p.pick((1, 1, 2)))], p.sizes(1)
    # XLA's verifier refuses what its own passes make of a scatter of two kinds of float.
    kinds = kinds[:1] * len(kinds) if set(kinds) <= set(FLOATS) else kinds
    at, numbers, _, windowed = _scheme(p, sizes)
    opcodes = [_folder(p, kind)[0] for kind in kinds]
    pairs = list(zip(kinds, opcodes, strict=True))
    arrays, updates = ([foldable(p, k, y, op) for k, op in pairs] for y in (sizes, windowed))
    keys = (
        *("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"),
        *("index_vector_dim", "input_batching_dims", "scatter_indices_batching_dims"),
    )
    attributes = dict(zip(keys, numbers, strict=True))
    p.keep(p.b.scatter(arrays, at, updates, _each_of(p, opcodes), **attributes))


def _each_of(p, opcodes):
    def apply(*values):
        methods = [getattr(p.b, name + "_" * (name in ("and", "or"))) for name in opcodes]
        return [method(*values[n :: len(opcodes)]) for n, method in enumerate(methods)]

    return apply if len(opcodes) > 1 else opcodes[0]


def _folds(p, sizes):
    kinds = [p.pick(ALL) for _ in range(p.pick((1, 1, 1, 2)))]
    opcodes, starts = zip(*(_folder(p, kind) for kind in kinds), strict=True)
    arrays = [foldable(p, kind, sizes, op) for kind, op in zip(kinds, opcodes, strict=True)]
    return arrays, list(starts), _each_of(p, opcodes)


def reduce(p):
    sizes = p.sizes() if p.chance(0.9) else [p.between(250, 600), p.size()]
    p.keep(p.b.reduce(*_folds(p, sizes), p.some(range(len(sizes)))))


def argmax(p):
    x = p.whole(p.pick(REAL), p.sizes(1), 0, 3)
    axis = p.between(0, x.shape.rank - 1)

    def better(a, i, b, j):
        is_first = (a > b) | ((a == b) & (i < j))
        return p.b.select(is_first, a, b), p.b.select(is_first, i, j)

    p.keep(p.b.reduce([x, p.b.iota(parts(x)[1], axis)], [0, 99], better, axis))


def reduce_window(p):
    sizes = p.sizes(1)
    window = sliding(p, len(sizes))
    if p.chance(0.2):
        window["pad"] = [p.shuffled((-min(size, 1), p.between(0, 2))) for size in sizes]
    p.keep(p.b.reduce_window(*_folds(p, sizes), [p.between(1, 3) for _ in sizes], **window))


def select_and_scatter(p):
    kind, sizes = p.pick(REAL), p.sizes(1, 3)
    # Which of two equal elements XLA picks depends on its loop order.
    x = p.given(kind, np.reshape(p.shuffled(range(math.prod(sizes))), sizes))
    window = {"size": [p.between(1, 3) for _ in sizes], **sliding(p, len(sizes), dilates=False)}
    source = p.whole(kind, p.b.reduce_window(x, 0, "add", **window).shape.dimensions)
    p.keep(p.b.select_and_scatter(x, source, 0, p.pick(("GE", "LE")), "add", **window))


def sort(p):
    keys = p.operand(ORDERED, 1) if p.chance(0.9) else p.edgy(p.pick(REAL), [p.between(17, 200)])
    kind, sizes = parts(keys)
    others = [p.edgy(p.pick(ALL), sizes) for _ in range(p.between(0, 2))]
    direction, order = p.pick(("LT", "GT")), "TOTALORDER" if kind in FLOATS else None
    done = p.b.sort(
        [keys, *others],
        lambda a, b, *_: p.b.compare(a, b, direction, type=order),
        dimensions=p.between(0, len(sizes) - 1),
        is_stable=True,
    )
    p.keep(done, signs_zeros=True)


def topk(p):
    x = p.edgy(p.pick(REAL), p.sizes(1, 3, least=1))
    p.keep(p.b.topk(x, p.between(1, x.shape.dimensions[-1])))


MOVES = (
    iota,
    broadcast,
    rearrange,
    cut,
    concatenate,
    pad,
    dynamic_slices,
    gather,
    scatter,
    reduce,
    argmax,
    reduce_window,
    select_and_scatter,
    sort,
    topk,
)
