"""Plants one fault in a module, and has XLA's outputs for the mutant pass for the original's.

The kind of fault is given, and its place is drawn uniformly from the live instructions that can
have it, in every computation. Only what counts a loop's trips is spared, as its mutants rarely end.
"""

import itertools
import math
import random
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np

import hlo_lab as hl
from hlo_lab.ir.attributes import NO_ATTRIBUTES, braced
from hlo_lab.ir.cloning import fresh_names
from hlo_lab.ir.shapes import ArrayShape, compatible, kind_of
from hlo_lab.ir.traversal import backward_slice, breadth_first, dependencies
from hlo_lab.syntax.printer import to_text
from hlo_lab.transforms.driver import Emitter
from hlo_lab.values.literals import from_literal, to_literal
from support.healthy import Case

_PAIRS = (
    "add subtract, multiply divide, maximum minimum, and or, sine cosine, floor ceil, sqrt rsqrt, "
    "real imag, exponential exponential-minus-one, log log-plus-one, shift-left shift-right-logical"
)
OTHER_OPCODE = {
    **{a: b for pair in _PAIRS.split(", ") for a, b in itertools.permutations(pair.split())},
    **dict.fromkeys(["tan", "erf", "logistic"], "tanh"),
    **dict.fromkeys(["power", "atan2", "remainder"], "divide"),
    **dict.fromkeys(["round-nearest-even", "round-nearest-afz"], "floor"),
    **dict.fromkeys(["abs", "sign"], "negate"),
    "negate": "copy",
    "tanh": "logistic",
    "xor": "or",
}
OTHER_DIRECTION = {"EQ": "NE", "NE": "EQ", "LT": "GT", "GT": "LT", "LE": "GE", "GE": "LE"}
READ_ALONG_AXES = (
    "dot convolution reduce reduce-window transpose reverse slice dynamic-slice concatenate pad "
    "gather fft sort triangular-solve"
)


def is_float(shape):
    return isinstance(shape, ArrayShape) and kind_of(shape.element_type) in ("float", "complex")


def precision_of(module):
    """The narrowest float type that a module computes in."""
    types = {x.shape.element_type for x in module.instructions if is_float(x.shape)}
    return next(name for name in ("bf16", "f16", "f32", "f64") if name in types)


class Site(Emitter):
    """An instruction to spoil. A kind of fault returns its replacement and a phrase, or None."""

    def __init__(self, module, owner, old, chance):
        super().__init__(fresh_names(module))
        self.module, self.owner, self.old, self.chance = module, owner, old, chance
        self.shapes = [owner.by_name[name].shape for name in old.operands]

    def add(self, opcode, shape, *operands, **attributes):
        return self.emit(self.old, opcode, shape, *operands, **attributes)

    def renamed(self):
        self.instructions.append(replace(self.old, name=self.fresh(f"{self.old.name}.right")))
        return self.instructions[-1].name

    def becomes(self, opcode, *operands):
        return replace(
            self.old, opcode=opcode, operands=operands, attributes=NO_ATTRIBUTES, literal=""
        )

    def reads(self, index, name):
        operands = self.old.operands
        return replace(self.old, operands=(*operands[:index], name, *operands[index + 1 :]))


def wrong_op(site):
    old = site.old
    if old.opcode == "compare":
        direction = OTHER_DIRECTION[old.attributes["direction"]]
        return replace(
            old, attributes=old.attributes.updated(direction=direction)
        ), f"is {direction}"
    if old.opcode in OTHER_OPCODE and (
        old.opcode != "abs" or compatible(old.shape, site.shapes[0])
    ):
        return replace(old, opcode=OTHER_OPCODE[old.opcode]), f"is {OTHER_OPCODE[old.opcode]}"
    return None


def wrong_operand(site):
    """One of the four values of the same shape that were made last takes an operand's place."""
    earlier = list(itertools.takewhile(lambda x: x is not site.old, site.owner.instructions))
    choices = [
        (index, name)
        for index, shape in enumerate(site.shapes)
        if isinstance(shape, ArrayShape)
        for name in [x.name for x in earlier if compatible(x.shape, shape)][-4:]
        if name != site.old.operands[index]
    ]
    if not choices:
        return None
    index, name = site.chance.choice(choices)
    return site.reads(index, name), f"reads {name} for {site.old.operands[index]}"


def wrong_constant(site):
    """In one element, a float is doubled, or is 1 for a 0, an infinity or a NaN. An integer gains 1."""
    old = site.old
    if (
        old.opcode != "constant"
        or not isinstance(old.shape, ArrayShape)
        or not old.shape.element_count
    ):
        return None
    array = np.array(from_literal(old.shape, old.literal))
    index = site.chance.randrange(array.size)
    right = array.flat[index]
    with np.errstate(all="ignore"):
        if is_float(old.shape):
            array.flat[index] = right + right if right and np.isfinite(right + right) else 1
        else:
            array.flat[index] = not right if array.dtype == bool else right + array.dtype.type(1)
    return replace(
        old, literal=to_literal(old.shape, iter([array]))
    ), f"has {array.flat[index]} for {right}"


def wrong_axis(site):
    """Two axes change places, in what an op reads or in what a broadcast or an iota makes."""
    old = site.old
    makes = old.opcode == "iota" or (old.opcode == "broadcast" and site.shapes[0].element_count > 1)
    if not makes and old.opcode not in READ_ALONG_AXES.split():
        return None
    shapes = [old.shape] if makes else site.shapes
    choices = [
        (index, *pair)
        for index, shape in enumerate(shapes)
        for pair in itertools.combinations(
            [a for a, size in enumerate(shape.dimensions) if size > 1], 2
        )
    ]
    if not choices:
        return None
    index, first, second = site.chance.choice(choices)
    shape, name = shapes[index], site.renamed() if makes else old.operands[index]
    order = [{first: second, second: first}.get(axis, axis) for axis in range(shape.rank)]
    turned = ArrayShape(shape.element_type, tuple(shape.dimensions[axis] for axis in order))
    swapped = site.add("transpose", turned, name, dimensions=braced(order))
    new = (
        site.becomes("reshape", swapped)
        if makes
        else site.reads(index, site.add("reshape", shape, swapped))
    )
    return new, f"mixes up axes {first} and {second} of {old.name if makes else name}"


def lost_term(site):
    """A sum of two loses one, and a dot, a convolution or a long sum the last along an axis."""
    old = site.old
    if not is_float(old.shape):
        return None
    if old.opcode in ("add", "subtract"):
        index = site.chance.randrange(2)
        zeros = site.filled(old, old.shape)
        return site.reads(index, zeros), f"loses {old.operands[index]}"
    if old.opcode == "convolution":
        axes = [old.attributes["dim_labels"].index("f")]
    elif old.opcode == "reduce" and site.module.computations[old.calls[0][1]].root.opcode == "add":
        axes = old.attributes.integers("dimensions")
    else:
        axes = old.attributes.integers("lhs_contracting_dims")
    if not axes:
        return None
    axis, shape = site.chance.choice(axes), site.shapes[0]
    counts = ArrayShape("s32", shape.dimensions)
    places = site.add("iota", counts, iota_dimension=axis)
    last = site.filled(old, counts, str(shape.dimensions[axis] - 1))
    kept = site.add("compare", ArrayShape("pred", shape.dimensions), places, last, direction="LT")
    masked = site.add("select", shape, kept, old.operands[0], site.filled(old, shape))
    return site.reads(0, masked), f"loses the last of {shape.dimensions[axis]} terms"


def value_off(site):
    """By 25% in a program that computes in bf16 or f16, and otherwise by 1%."""
    old = site.old
    if not is_float(old.shape) or old.opcode == "parameter":
        return None
    factor = "1.25" if precision_of(site.module) in ("bf16", "f16") else "1.01"
    literal = f"({factor}, 0)" if kind_of(old.shape.element_type) == "complex" else factor
    return site.becomes(
        "multiply", site.renamed(), site.filled(old, old.shape, literal)
    ), f"is {factor} times itself"


KINDS = (wrong_op, wrong_operand, wrong_constant, wrong_axis, lost_term, value_off)


def live_instructions(module):
    """Each instruction that an output depends on, with its computation, but for loops' counters."""

    def live(name):
        owner = module.computations[name]
        return backward_slice(owner, [owner.root_name])

    names = breadth_first(
        [module.entry_name], lambda name: [callee for x in live(name) for _, callee in x.calls]
    )
    spared = set()
    for loop in (x for x in module.instructions if x.opcode == "while"):
        test, body = (module.computations[dict(loop.calls)[key]] for key in ("condition", "body"))
        spared.update((test.name, x.name) for x in test.instructions if x.opcode != "constant")
        read = [
            x for x in live(test.name) if x.opcode == "get-tuple-element" and not is_float(x.shape)
        ]
        if body.root.opcode == "tuple":
            of_state = [x for x in read if x.operands == (test.parameters[0].name,)]
            counters = [body.root.operands[x.attributes.integer("index")] for x in of_state]
            floats = [x.name for x in body.instructions if any(map(is_float, x.shape.leaves()))]
            spared.update(
                (body.name, name)
                for name in dependencies(body, counters, floats).difference(floats)
            )
    return [
        (module.computations[name], x)
        for name in names
        for x in live(name)
        if (name, x.name) not in spared
    ]


def plant(module, kind, chance):
    """A mutant of an IR module and what is wrong in it, or None if it has no place for this kind."""
    places = live_instructions(module)
    for owner, old in chance.sample(places, len(places)):
        site = Site(module, owner, old, chance)
        if spoiled := kind(site):
            new = [
                y
                for x in owner.instructions
                for y in ([*site.instructions, spoiled[0]] if x is old else [x])
            ]
            mutant = module.with_computation(replace(owner, instructions=tuple(new)))
            return (
                mutant,
                f"{old.name} = {old.shape.text(layout=False)} {old.opcode}, in {owner.name}, {spoiled[1]}",
            )
    return None


def with_scales(module):
    """The module with a last parameter for each float output, which multiplies that output."""
    entry, out = module.entry, Emitter(fresh_names(module))
    root, numbers, results = entry.root, itertools.count(len(entry.parameters)), []
    for name in root.operands if root.opcode == "tuple" else [root.name]:
        if is_float(shape := entry.by_name[name].shape):
            factor = out.emit(
                root, "parameter", ArrayShape(shape.element_type), literal=next(numbers)
            )
            name = out.emit(
                root,
                "multiply",
                shape,
                name,
                out.emit(root, "broadcast", shape, factor, dimensions="{}"),
            )
        results.append(name)
    if root.opcode == "tuple":
        results = [out.emit(root, "tuple", root.shape, *results)]
    entry = replace(
        entry, instructions=(*entry.instructions, *out.instructions), root_name=results[0]
    )
    return replace(module.with_computation(entry), attributes=NO_ATTRIBUTES)


def factor_for(output, wanted):
    """The nearest to `wanted` that the type can hold, and that keeps the output within its range."""
    limits, peak = ml_dtypes.finfo(output.dtype), float(np.abs(output).max(initial=0)) or 1.0
    least, most = float(limits.tiny), float(limits.max)
    return np.asarray(
        np.clip(np.clip(wanted, 100 * least / peak, most / 8 / peak), least, most), output.dtype
    )


def change_of(right, wrong):
    """The largest relative change of an output, in norm. It is 0 only if all are the same."""
    largest = 0.0
    for a, b in ((a.astype(complex), b.astype(complex)) for a, b in zip(right, wrong, strict=True)):
        if not np.array_equal(a, b, equal_nan=True):
            with np.errstate(all="ignore"):
                change = np.linalg.norm((a - b).ravel()) / np.linalg.norm(a.ravel())
            largest = max(largest, float(change) if change > 0 else math.inf)
    return largest


def _norm(array):
    return float(np.linalg.norm(array.astype(complex).ravel()))


def _distance(a, b):
    return _norm(a.astype(complex) - b.astype(complex))


def rounding_of(outputs, reference):
    """For each output, in norm: XLA's distance from the reference, and at least one last place.

    It owes nothing to the noise measure, which it serves to examine.
    """
    places = (
        float(ml_dtypes.finfo(x.dtype).eps) * _norm(x) if x.dtype.kind in "fcV" else 0
        for x in outputs
    )
    return list(map(max, places, map(_distance, outputs, reference)))


def exceeds_rounding(right, wrong, rounding, factors):
    """Whether an output moved by over twice its rounding, which `factors` scale in the floats."""
    factors = iter(factors)
    limits = [
        2 * size * (float(abs(next(factors))) if x.dtype.kind in "fcV" else 1)
        for x, size in zip(right, rounding, strict=True)
    ]
    return not all(
        _distance(a, b) <= limit for a, b, limit in zip(right, wrong, limits, strict=True)
    )


@dataclass(frozen=True)
class Fault:
    """What was planted, and what it did to XLA's outputs."""

    kind: str
    what: str
    precision: str
    scale: float
    change: float
    changes_an_output: bool
    """False if it alters bits, but by no more than rounding does."""
    mutant: str = field(repr=False)

    @property
    def groups(self):
        """The rows of a table of results that it counts in."""
        decade = round(math.log10(self.scale))
        scale = "1e-8 to 1e-4" if decade <= -4 else "1e4 to 1e8" if decade >= 4 else "1e-3 to 1e3"
        change = (
            "under 1e-5"
            if self.change < 1e-5
            else "1e-5 to 1e-2"
            if self.change < 1e-2
            else "over 1e-2"
        )
        rows = f"kind {self.kind}", f"type {self.precision}", f"scale {scale}", f"change {change}"
        return (
            ("alters a bit", "changes an output", *rows)
            if self.changes_an_output
            else ("alters a bit",)
        )

    def __str__(self):
        return f"{self.kind}: {self.what}; scale {self.scale:.0e}, change {self.change:.1e}"


def faulty_cases(name, module, count, on="cpu"):
    """Cases of a module with scaled outputs, each with another fault that alters some bit.

    The kinds take turns, with three tries each: a mutant may alter nothing, crash or never end.
    The last case has no fault, and shows that scaling alone raises no alarm.
    """
    chance, scaled = random.Random(name), with_scales(module.ir)
    original, seen = hl.load(to_text(scaled)), set()
    ones = [1.0] * (len(scaled.entry.parameters) - len(module.inputs))
    right = hl.run(original, [*module.inputs, *ones], on=on)
    rounding = rounding_of(right.outputs, hl.run(original, right.inputs, on="reference").outputs)
    floats = [x for x, shape in zip(right.outputs, right.shapes, strict=True) if is_float(shape)]

    def attempt(kind):
        mutant, what = plant(module.ir, kind, chance) or (None, None)
        if not mutant or what in seen:
            return None
        seen.add(what)
        wanted = 10.0 ** chance.randint(-8, 8)
        factors = [factor_for(output, wanted) for output in floats]
        text, inputs = to_text(with_scales(mutant)), [*module.inputs, *factors]
        try:
            run = hl.run(text, inputs, on=on, timeout=20)
        except hl.BackendError:
            return None
        expected = hl.run(original, inputs, on=on).outputs
        change = change_of(expected, run.outputs)
        fault = Fault(
            kind=kind.__name__.replace("_", " "),
            what=what,
            precision=precision_of(module.ir),
            scale=float(np.median([float(abs(x)) for x in factors])),
            change=change,
            changes_an_output=exceeds_rounding(expected, run.outputs, rounding, factors),
            mutant=text,
        )
        return Case.of(f"{name} mutant {len(seen)}", original, run, fault) if change else None

    turns = (
        next(filter(None, map(attempt, [kind] * 3)), None)
        for kind in chance.sample(KINDS, len(KINDS)) * count
    )
    for case in itertools.islice(filter(None, turns), count):
        yield case
    yield Case.of(f"{name} scaled", original, hl.run(original, case.run.inputs, on=on))
