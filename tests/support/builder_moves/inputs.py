"""Operands and attributes that several moves draw."""

from support.builder_programs import (
    INTEGERS,
    SIGNED,
)


def parts(x):
    return x.shape.element_type, list(x.shape.dimensions)


def indices(p, kind, sizes):
    """Mostly near the range, and now and then far outside it."""
    return p.edgy(kind, sizes) if p.chance(0.15) else p.whole(kind, sizes, -(kind in SIGNED), 3)


def foldable(p, kind, sizes, opcode):
    is_rounded = opcode == "add" and kind not in INTEGERS
    return p.whole(kind, sizes, -1, 1) if is_rounded else p.edgy(kind, sizes)


def sliding(p, rank, dilates=True):
    def column(*choices):
        return [p.pick(choices) for _ in range(rank)]

    window = {
        "stride": column(1, 1, 2, 3),
        "pad": [(p.between(0, 2), p.size()) for _ in range(rank)],
    }
    if p.chance(0.3):
        window["pad"] = p.pick(("SAME", "VALID"))
    if dilates:
        window |= {"lhs_dilate": column(1, 1, 1, 2), "rhs_dilate": column(1, 1, 1, 2)}
    return window
