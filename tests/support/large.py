"""Modules that are too large to be drawn whole."""

import random

import hlo_lab as hl
from support import SUM, entry


def layers(depth, *, scopes=False, width=8):
    """A residual network. Its first layer also makes a mask that all of them use."""
    wide, lines, x = f"f32[4,{width}]", [f"x = f32[4,{width}] parameter(0)"], "x"
    lines.append("zero = f32[] constant(0)")
    for n in range(depth):

        def op(name, text, part="mix", n=n):
            metadata = f', metadata={{op_name="jit(f)/net/layer_{n}/{part}/{name}" source_file="net.py" source_line={len(name)}}}'
            lines.append(f"{name}.{n} = {text}{metadata * scopes}")

        lines.append(f"w.{n} = f32[{width},{width}] parameter({n + 1})")
        op("square", f"{wide} multiply({x}, {x})", "norm")
        op("total", f"f32[4] reduce(square.{n}, zero), dimensions={{1}}, to_apply=sum", "norm")
        op("scale", f"f32[4] rsqrt(total.{n})", "norm")
        op("spread", f"{wide} broadcast(scale.{n}), dimensions={{0}}", "norm")
        op("normed", f"{wide} multiply({x}, spread.{n})", "norm")
        if n == 0:
            lines.append(f"places = s32[4,{width}] iota(), iota_dimension=1")
            lines.append(f"mask = pred[4,{width}] convert(places)")
        op(
            "mixed",
            f"{wide} dot(normed.{n}, w.{n}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}",
        )
        op("bent", f"{wide} tanh(mixed.{n})")
        op("kept", f"{wide} select(mask, bent.{n}, mixed.{n})")
        op("out", f"{wide} add({x}, kept.{n})")
        x = f"out.{n}"
    return entry(*lines, f"result = {wide} negate({x})", before=SUM)


def tangle(seed, size):
    """Random edges, calls and scopes, of which the last form cycles."""
    rng = random.Random(seed)

    def body(prefix, size, callees):
        lines = [f"{prefix}0 = f32[] parameter(0)"]
        for n in range(1, size):
            a, b = (f"{prefix}{max(0, n - int(rng.paretovariate(0.7)))}" for _ in "ab")
            text = rng.choice([f"add({a}, {b})", f"sine({a})", f"abs({b})", "constant(2)"])
            if callees and rng.random() < 0.1:
                text = f"fusion({a}), kind=kLoop, calls={rng.choice(callees)}"
            scope = "/".join(rng.choices("abc", k=rng.randrange(4)))
            lines.append(
                f"{prefix}{n} = f32[] {text}" + f', metadata={{op_name="{scope}/op"}}' * (seed % 2)
            )
        return lines

    before = ""
    for n in range(4):
        lines = body("v", rng.choice([3, 20, 60, 400]), [f"f{k}" for k in range(n)])
        before += f"f{n} {{\n" + "\n".join(lines) + "\n}\n"
    return hl.load(entry(*body("x", size, ["f0", "f1", "f2", "f3"]), before=before))
