import itertools
import json
import random

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import lax

import hlo_lab as hl
from hlo_lab.cli import main
from hlo_lab.ops.windows import Edge, Span
from support import entry, shared


def shaped(*sizes):
    return [jax.ShapeDtypeStruct(each, jnp.float32) for each in sizes]


def conv(strides=(1, 1), padding="SAME", **options):
    return lambda x, k: lax.conv_general_dilated(x, k, strides, padding, **options)


def mlp_loss(a, b, x):
    return jnp.sum((jnp.tanh(x @ a) @ b) ** 2)


LOOP_FREE = {
    "matmul": (jnp.matmul, shaped((16, 32), (32, 8))),
    "batched": (lambda a, b: jnp.einsum("bhqd,bhkd->bhqk", a, b), shaped((2, 3, 5, 7), (2, 3, 4, 7))),
    "gradient": (jax.grad(mlp_loss, (0, 1)), shaped((8, 16), (16, 4), (32, 8))),
    "softmax": (lambda a, b: jax.nn.softmax(a @ b), shaped((16, 32), (32, 8))),
    "same": (conv(), shaped((2, 3, 9, 9), (4, 3, 3, 3))),
    "strided": (conv((2, 3), "VALID", rhs_dilation=(2, 1)), shaped((2, 3, 17, 11), (4, 3, 3, 2))),
    "transposed": (conv(padding=[(2, -1), (1, 3)], lhs_dilation=(2, 3)), shaped((1, 2, 5, 6), (3, 2, 3, 3))),
    "depthwise": (conv(feature_group_count=4), shaped((2, 4, 8, 8), (8, 1, 3, 3))),
    "conv gradient": (jax.grad(lambda x, k: conv((2, 2), feature_group_count=2)(x, k).sum(), (0, 1)), shaped((2, 4, 8, 8), (6, 2, 3, 3))),
    "pooling": (jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2), "VALID").sum()), shaped((8, 6))),
    "indexing": (lambda x: jnp.sort(x[jnp.array([2, 0])]).at[jnp.array([1])].add(1), shaped((5, 9))),
}  # fmt: skip


@pytest.mark.parametrize(("function", "arguments"), LOOP_FREE.values(), ids=LOOP_FREE)
def test_arithmetic_is_what_xla_counts(function, arguments):
    lowered = jax.jit(function).lower(*arguments)
    found, xla = hl.cost(lowered), lowered.cost_analysis()
    assert (found.flops, found.transcendentals) == (xla["flops"], xla.get("transcendentals", 0))
    assert not found.unknown
    frame = found.to_frame()
    assert (frame.flops.sum(), frame.bytes_accessed.sum()) == (found.flops, found.bytes_accessed)


@pytest.mark.parametrize("name", ["matmul", "same", "softmax"])
def test_so_it_is_after_fusion_and_so_are_bytes(name):
    function, arguments = LOOP_FREE[name]
    compiled = jax.jit(function).lower(*arguments).compile()
    found, xla = hl.cost(compiled), compiled.cost_analysis()
    assert (found.flops, found.bytes_accessed) == (xla["flops"], xla["bytes accessed"])


def test_taps_on_padding_are_not_counted():
    draw = random.Random(0).randint
    for _ in range(500):
        span = Span(draw(1, 5), draw(1, 4), Edge(draw(-3, 5), draw(-3, 5), draw(0, 3)), draw(1, 4))
        size = draw(0, 9)
        real = {span.edge.low + n * (span.edge.interior + 1) for n in range(size)}
        pairs = itertools.product(range(span.count(size)), range(span.size))
        assert span.real_taps(size) == sum(a * span.stride + b * span.dilation in real for a, b in pairs)  # fmt: skip


def scan(length):
    def run(w, x):
        return lax.scan(lambda h, row: (jnp.tanh(h @ w) + row, None), x[0], x)[0]

    return jax.jit(run).lower(*shaped((64, 64), (length, 16, 64)))


@pytest.mark.parametrize("stage", [lambda x: x, lambda x: x.compile()], ids=["lowered", "compiled"])
def test_a_scan_counts_each_step(stage):
    short, long = hl.cost(stage(scan(2))), hl.cost(stage(scan(100)))
    assert list(long.trips.values()) == [100]
    assert long.flops / short.flops == pytest.approx(50, rel=0.01)
    assert long.flops == pytest.approx(100 * 2 * 16 * 64 * 64, rel=0.02)
    # Each step reads one row of the stack, and not all of it.
    assert long.bytes_accessed / short.bytes_accessed == pytest.approx(50, rel=0.2)


def test_loops_within_loops_multiply():
    def run(x):
        inner = jax.jit(lambda y: lax.fori_loop(3, 10, lambda _, z: z @ z, y))
        return lax.fori_loop(0, 5, lambda _, y: inner(y), x)

    frame = hl.cost(hl.load(run, args=[np.eye(4, dtype="f4")])).to_frame()
    assert frame[frame.opcode == "dot"][["runs", "flops"]].to_numpy().tolist() == [[35, 35 * 128]]


def counting(start, step, direction, limit, kind="s32", test="compare(i, limit)"):
    """Its result is the number of trips."""
    state = f"({kind}[], s32[])"
    before = f"""
    more {{
      s = {state} parameter(0)
      i = {kind}[] get-tuple-element(s), index=0
      limit = {kind}[] constant({limit})
      ROOT go = pred[] {test}, direction={direction}
    }}
    step {{
      s = {state} parameter(0)
      i = {kind}[] get-tuple-element(s), index=0
      n = s32[] get-tuple-element(s), index=1
      by = {kind}[] constant({step})
      one = s32[] constant(1)
      j = {kind}[] add(i, by)
      m = s32[] add(n, one)
      ROOT t = {state} tuple(j, m)
    }}"""
    first = f"{kind}[] parameter(0)" if start is None else f"{kind}[] constant({start})"
    lines = [f"first = {first}", "zero = s32[] constant(0)", f"both = {state} tuple(first, zero)"]
    lines.append(f"loop = {state} while(both), condition=more, body=step")
    return entry(*lines, "ROOT trips = s32[] get-tuple-element(loop), index=1", before=before)


def test_trip_counts_are_those_of_a_run():
    draw, known = random.Random(1), 0
    for _ in range(300):
        start, step, limit = draw.randint(-9, 9), draw.randint(-3, 3), draw.randint(-9, 9)
        direction = draw.choice(["LT", "LE", "GT", "GE", "EQ", "NE"])
        test = draw.choice(["compare(i, limit)", "compare(limit, i)"])
        module = counting(start, step, direction, limit, draw.choice(["s32", "f32"]), test)
        if (trips := hl.cost(module).trips["loop"]) is not None:
            known += 1
            assert hl.run(module, on="reference", timeout=20).outputs[0] == trips
    assert known > 180


@pytest.mark.parametrize(
    "module",
    [
        counting(None, 1, "LT", 5),
        counting(0, 0, "LT", 5),
        counting(0, 2, "NE", 5),
        counting(0, 100, "LT", 120, "s8"),
        counting(0, 1, "LT", 512, "bf16"),
        counting(0, 0.1, "LT", 1, "f32"),
    ],
    ids=["data", "stuck", "steps over", "wraps", "rounds", "fraction"],
)
def test_a_loop_that_cannot_be_counted_is_marked(module):
    found = hl.cost(module)
    assert dict(found.trips) == {"loop": None}
    assert list(found.unknown) == ["loop"]
    assert "loop" in found.to_frame().set_index("instruction").unknown["j"]
    assert "trips={'loop': N}" in repr(found)
    given = hl.cost(module, trips={"loop": 10})
    assert (found.flops, given.flops, dict(given.unknown)) == (2 + 2, 20 + 11, {})


def test_a_conditional_counts_its_costliest_branch():
    def run(p, x):
        return lax.cond(p, lambda: x @ x, lambda: x + 1)

    found = hl.cost(hl.load(run, args=[True, np.eye(4, dtype="f4")]))
    assert found.by("opcode").flops[["dot", "add"]].tolist() == [128, 0]
    assert "costliest" in next(iter(found.unknown.values()))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('f32[4] custom-call(x), custom_call_target="mine"', "calls mine"),
        ("f32[4] frobnicate(x)", "frobnicate"),
        ("f32[4] add(x, lost)", "not defined"),
        ("f32[4] dot(x, x), lhs_contracting_dims={7}, rhs_contracting_dims={0}", "not valid"),
        ("f32[?] negate(x)", "no bound"),
        ('f32[4] custom-call(x), custom_call_target="__cublas$gemm"', "1 operand"),
    ],
)
def test_what_is_not_known_is_not_zero(line, reason):
    found = hl.cost(entry("x = f32[4] parameter(0)", "y = f32[4] negate(x)", f"ROOT z = {line}"))
    assert found.flops == 4
    assert reason in found.unknown["z"]
    assert found.to_frame().flops.isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("trips", "words"),
    [
        (3, "takes a dict"),
        ({"zero": 3}, "not while"),
        ({"loop": -1}, "whole"),
        ({"lop": 1}, "loop"),
    ],
)
def test_wrong_trips(trips, words):
    with pytest.raises(hl.HloLabError, match=words):
        hl.cost(counting(0, 1, "LT", 5), trips=trips)


def test_computations_that_call_themselves():
    before = "f { a = f32[] parameter(0) ROOT b = f32[] call(a), to_apply=f }"
    module = entry("x = f32[] parameter(0)", "ROOT y = f32[] call(x), to_apply=f", before=before)
    with pytest.raises(hl.HloLabError, match="call themselves: f"):
        hl.cost(module)


def test_the_command(tmp_path, capsys):
    (path := tmp_path / "m.hlo").write_text(counting(None, 1, "LT", 5))
    table = tmp_path / "cost.csv"
    assert main(["cost", str(path), "--trips", "loop=10", "--json", "-o", str(table)]) == 0
    assert json.loads(capsys.readouterr().out)["flops"] == pd.read_csv(table).flops.sum() == 31
    assert main(["cost", str(path), "--trips", "loop"]) == 2


def test_a_product_costs_the_same_once_it_is_a_call_to_cublas():
    stem = "corpus/vllm_a100/dump_debug/module_0012.SyncTensorsGraph.147"
    before, after = (
        hl.cost(shared(f"{stem}.{stage}_optimizations.txt")).by("opcode").flops
        for stage in ("before", "sm_8.0_gpu_after")
    )
    assert after["custom-call"] == before["dot"] > 0


def test_the_loops_of_the_cases():
    # It also stops once it has kept enough boxes.
    assert list(hl.cost(shared("cases/nms_crash_2020.log")).trips.values()) == [None]
    old = hl.load(shared("cases/lanczos_2018.txt"))
    runs, frame = hl.trace(old).runs, hl.cost(old).to_frame()
    rows = frame[frame.opcode == "dot"]
    assert rows.runs.tolist() == [runs(name) for name in rows.instruction]
    assert rows.runs.max() > 1
