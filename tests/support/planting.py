"""Large modules with one fault planted in them, and a cheap backend that has such faults.

The instruction at fault is always named `culprit`.
"""

import itertools
import random
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import backend_of
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.compare import result
from hlo_lab.transforms.driver import rewrite, rule
from hlo_lab.values.tolerance import Tolerance
from support import SUM, python

V = "f32[8,8]"
MARK = 'frontend_attributes={fault="%s"}'
STATE = f"(s32[], {V}, {V}, {V}, {V}, {V})"
SURROUNDINGS = ("chain", "layers", "streams")
HOUSINGS = ("entry", "loop", "call", "fusion", "branch", "loops")
REFERENCE = backend_of("reference", RunOptions())


_ASK_JAXLIB = """
import jax, numpy as np
jax.config.update("jax_platforms", "cpu")
x, big = np.float32([0.1, 1.1, 3.3, 1000.1]), np.float32(12582912)
fast = jax.jit(jax.lax.max, compiler_options={"xla_cpu_enable_fast_min_max": True})
if np.any(jax.jit(lambda x, y: x * x - y)(x, x * x) != 0):
    print("fma")
if np.all(jax.jit(lambda x: x + big - big)(x) == x):
    print("reassociation")
if not np.isnan(fast(np.float32([1, np.nan]), np.float32([np.nan, 1]))).all():
    print("fast-max")
"""


@cache
def _liberties():
    return python(_ASK_JAXLIB).split()


def needs_xla_with(*liberties):
    """Skips unless jaxlib, asked without hlo_lab, takes these liberties on this processor.

    "fma" fuses a product into a sum, "reassociation" drops `+ c - c`, and "fast-max" loses a NaN.
    """
    if absent := [liberty for liberty in liberties if liberty not in _liberties()]:
        pytest.skip(f"this jaxlib, on this processor, has no {absent[0]}")


class Writer:
    """Every computation has the values `w`, `a`, `b` and `y`, where `y` is `a * b` rounded."""

    def __init__(self, numbers, chance, w, a, b, y):
        self.lines, self.numbers, self.chance = [], numbers, chance
        self.w, self.a, self.b, self.y = w, a, b, y

    def op(self, opcode, *operands, shape=V, more="", name=None):
        name = name or f"v{next(self.numbers)}"
        self.lines.append(
            f"  {name} = {shape} {opcode}({', '.join(operands)}){more and ', '}{more}"
        )
        return name

    def full(self, number):
        return self.op(
            "broadcast", self.op("constant", str(number), shape="f32[]"), more="dimensions={}"
        )

    def nudge(self, h, by):
        """A residual step, so that an error neither fades nor explodes."""
        return self.op(
            "add", h, self.op("multiply", by, self.full(round(self.chance.uniform(-0.03, 0.03), 4)))
        )

    def chain(self, h):
        function = self.chance.choice(["tanh", "sine", "cosine", "logistic"])
        return self.nudge(h, self.op(function, self.op("multiply", h, self.w)))

    def layers(self, h):
        z = self.op("dot", h, self.w, more="lhs_contracting_dims={1}, rhs_contracting_dims={0}")
        e = self.op("exponential", self.op("tanh", z))
        zero = self.op("constant", "0", shape="f32[]")
        total = self.op("reduce", e, zero, shape="f32[8]", more="dimensions={1}, to_apply=sum")
        return self.nudge(
            h, self.op("divide", e, self.op("broadcast", total, more="dimensions={0}"))
        )

    def streams(self, h):
        left = self.op("transpose", self.chain(h), more="dimensions={1,0}")
        right = self.op("maximum", self.op("reverse", h, more="dimensions={0}"), self.w)
        return self.nudge(h, self.op("sine", self.op("subtract", left, right)))

    def fill(self, h, surroundings, size):
        end = len(self.lines) + size
        while len(self.lines) < end:
            h = getattr(self, surroundings)(h)
        return h

    def plant(self, h, fault):
        """Returns the new `h`, and a value that has to be used again much later, or None."""
        if fault == "rounding":
            big = self.full(12582912)
            return self.op("subtract", self.op("add", h, big), big, name="culprit"), None
        if fault in ("alone", "poison"):
            return self.op("negate", h, name="culprit", more=MARK % fault), None
        product = self.op("multiply", self.a, self.b, name="product")
        rest = self.op("subtract", product, self.y, name="culprit", more=MARK % "fused")
        if fault == "nan":
            rest = self.op("sqrt", rest, name="amplifier")
        return self.op("add", h, rest), product if fault == "shared" else None


def planted(size, fault, *, at=0.5, surroundings="chain", housing="entry", seed=0):
    """A module of a little over `size` instructions, and its inputs.

    The faults `fused`, `shared`, `nan` and `rounding` are XLA's own on a CPU with FMA. `Faulty` has
    the first three, and `alone` and `poison`.
    """
    numbers, chance, callees = itertools.count(), random.Random(seed), []

    def inside(out, h, size):
        h = out.fill(h, surroundings, int(size * at))
        h, later = out.plant(h, fault)
        h = out.fill(h, surroundings, size - int(size * at))
        return out.op("add", h, out.op("multiply", later, out.full(1e-7))) if later else h

    def callee(body):
        out = Writer(numbers, chance, *(f"v{next(numbers)}" for _ in range(4)))
        state = out.op("parameter", "0", shape=STATE)
        count = out.op("get-tuple-element", state, shape="s32[]", more="index=0")
        h = out.op("get-tuple-element", state, more="index=1")
        for index, name in enumerate((out.w, out.a, out.b, out.y), 2):
            out.op("get-tuple-element", state, more=f"index={index}", name=name)
        h = body(out, h)
        count = out.op("add", count, out.op("constant", "1", shape="s32[]"), shape="s32[]")
        out.op("tuple", count, h, out.w, out.a, out.b, out.y, shape=STATE)
        name = f"part{len(callees)}"
        callees.append("\n".join([f"{name} {{", *out.lines[:-1], f"ROOT{out.lines[-1]}", "}\n"]))
        return name

    def housed(out, h, housing, size):
        if housing == "entry":
            return inside(out, h, size)
        inner = "loop" if housing == "loops" else "entry"
        name = callee(lambda out, h: housed(out, h, inner, size))
        zero = out.op("constant", "0", shape="s32[]")
        state = out.op("tuple", zero, h, out.w, out.a, out.b, out.y, shape=STATE)
        if housing == "branch":
            corner = out.op("slice", out.a, shape="f32[1,1]", more="slice={[0:1],[0:1]}")
            index = out.op("convert", out.op("reshape", corner, shape="f32[]"), shape="s32[]")
            other = callee(lambda out, h: out.chain(h))
            more = f"branch_computations={{{other}, {name}}}"
            state = out.op("conditional", index, state, state, shape=STATE, more=more, name=housing)
        else:
            opcode, more = {
                "call": ("call", f"to_apply={name}"),
                "fusion": ("fusion", f"kind=kLoop, calls={name}"),
            }.get(housing, ("while", f"condition=again, body={name}"))
            state = out.op(opcode, state, shape=STATE, more=more, name=housing)
        return out.op("get-tuple-element", state, more="index=1")

    out = Writer(numbers, chance, "w", "a", "b", "y")
    for number, name in enumerate("xwaby"):
        out.op("parameter", str(number), name=name)
    margin = 0 if housing == "entry" else size // 4
    h = housed(out, out.fill("x", surroundings, margin), housing, size - 2 * margin)
    out.fill(h, surroundings, margin)
    again = (
        f"again {{\n s = {STATE} parameter(0)\n i = s32[] get-tuple-element(s), index=0\n"
        " n = s32[] constant(5)\n ROOT more = pred[] compare(i, n), direction=LT\n}\n"
    )
    used = [SUM] if surroundings == "layers" else []
    used += [again, *callees] if housing.startswith("loop") else callees
    text = "\n".join(
        ["HloModule planted", *used, "ENTRY e {", *out.lines[:-1], f"ROOT{out.lines[-1]}", "}"]
    )
    draw = np.random.default_rng(seed)
    x, w, a, b = (
        draw.uniform(*ends, (8, 8)).astype("f4")
        for ends in [(-3, 3), (-1, 1), (500, 1500), (500, 1500)]
    )
    return hl.load(text), [x, w, a, b, a * b]


@dataclass
class Faulty:
    """The reference, with rounding noise in its functions and a fault where one is marked.

    `fused` is a fused multiply-add, which needs its product to be computed here and not returned.
    """

    name = "faulty"
    is_live = True
    compiled: set = field(default_factory=set)

    def run(self, module, inputs):
        self.compiled.add(to_text(module))
        root = module.entry.root
        returned = {root.name, *(root.operands if root.opcode == "tuple" else ())}

        def scaled(old, scope, factor):
            own = scope.emit(old, old.opcode, old.shape, *old.operands)
            number = scope.emit(
                old, "constant", replace(old.shape, dimensions=(), layout=None), literal=factor
            )
            spread = scope.emit(old, "broadcast", old.shape, number, dimensions="{}")
            return replace(old, opcode="multiply", operands=(own, spread))

        @rule()
        def faults(old, scope):
            marks = old.attributes.get("frontend_attributes", "")
            if old.opcode in ("tanh", "sine", "cosine", "exponential"):
                return scaled(old, scope, 1 + 2**-23)
            if "alone" in marks or "poison" in marks:
                return scaled(old, scope, 1.25 if "alone" in marks else "nan")
            product = next(
                (x for x in scope.instructions if "fused" in marks and x.name == old.operands[0]),
                None,
            )
            if not product or product.opcode != "multiply" or product.name in returned:
                return None
            wide = replace(old.shape, element_type="f64")
            a, b, y = (
                scope.emit(old, "convert", wide, x) for x in (*product.operands, old.operands[1])
            )
            exact = scope.emit(old, "subtract", wide, scope.emit(old, "multiply", wide, a, b), y)
            return replace(old, opcode="convert", operands=(exact,))

        return REFERENCE.run(rewrite(module, [faults]).module, inputs)


def against_faulty(module, inputs, faulty=None):
    backends = [REFERENCE, faulty or Faulty()]
    return result.compare(hl.load(module).ir, inputs, backends, Tolerance(), RunOptions())
