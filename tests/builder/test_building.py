"""Snapshots, names, constants and what instructions carry."""

import doctest
import inspect

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.builder import builder
from hlo_lab.ir.attributes import fields
from support import xla_text


def opcodes(module):
    return [instruction.opcode for instruction in module.entry.instructions]


def test_the_example_in_the_docstring():
    assert doctest.testmod(builder) == (0, 4)


def test_a_snapshot_has_what_its_root_needs_and_changes_nothing():
    b = hl.Builder("demo")
    x, _ = b.parameter("f32[<=4,3]", name="x"), b.parameter("s32[]", name="unused")
    y = -x
    z = b.reduce(x, 0, "add", 1)
    last = b.build()
    assert opcodes(b.build(y)) == ["parameter", "parameter", "negate"]
    assert list(b.build(y).computations) == ["main"]
    assert str(b.program_shape([y, (z,)])) == (
        "(x: f32[<=4,3], unused: s32[]) -> (f32[<=4,3], (f32[<=4]))"
    )
    assert b.program_shape(y).result == b.program_shape().parameters[0] == x.shape
    assert b.build() == last == b.build(z) == hl.load(last.to_text())
    assert (
        last.name,
        last.entry.root.name,
    ) == ("demo", z.name)
    assert {finding.severity for finding in hl.check(last)} <= {"note"}


def test_ops_with_effects_are_kept():
    b = hl.Builder()
    x = b.parameter("f32[]")
    b.custom_call("pure", x, shape="f32[]")
    b.call(
        lambda y: (b.custom_call("log", y, shape="()", custom_call_has_side_effect=True), y)[1], x
    )
    b.outfeed(x, b.after_all(), outfeed_shape=x.shape)
    module = b.build(x)
    assert opcodes(module) == ["parameter", "call", "after-all", "outfeed"]
    assert [y.custom_call_target for y in module.ir.instructions if y.custom_call_target] == ["log"]


def test_findings_point_into_the_modules_text():
    b = hl.Builder("demo")
    cut = b.dynamic_slice(b.parameter("f32[4]"), [3], [2])
    (finding,) = hl.check(module := b.build())
    assert f"%{cut.name} = " in module.to_text().split("\n")[finding.line - 1]
    assert f"<demo>:{finding.line}" in str(finding)


def test_names_are_unique_and_legal():
    b = hl.Builder("true")
    wanted = ["f32", "s1", "bf16", "f8e4m3fn", "token", "x", "x", "x.1", "main", "1 é", "negate.2"]
    values = [-b.parameter("f32[]", name=name) for name in wanted]
    inner = b.build(values[0])
    b.call(inner, *values) + b.call(inner, *values) + b.call(lambda f16, x: f16 + x, *values[:2])
    module = b.build()
    names = [named.name for named in (*module.instructions, *module.ir.definitions)]
    assert len(set(names)) == len(names)
    assert module["x"].ir.parameter_number == 5
    assert b.map(values[0], lambda y: y + y, name="y").name == "y"
    assert "ENTRY" in xla_text(module.to_text())


def test_a_module_from_jax_can_be_called():
    import jax.numpy as jnp

    data = np.array([3, 1, 2], np.float32)
    inner = hl.load(lambda x: jnp.sort(x).cumsum(), args=[data])
    b = hl.Builder()
    b.call(inner, b.call(inner, b.parameter("f32[3]")))
    assert hl.run(b.build(), [data]).outputs[0].tolist() == [1, 4, 10]
    sources = [{x.source for x in m.instructions if x.source} for m in (inner, b.build())]
    assert sources[0] < sources[1]


def test_metadata_and_the_callers_line():
    b = hl.Builder()
    x = b.parameter("f32[2]")
    with b.scope("outer", op_type="Layer"), b.scope("inner"):
        y, line = b.add(x, 1, op_name="bias"), inspect.currentframe().f_lineno
    z = y[::-1]
    module = b.build()
    for instruction in module.entry.instructions[1:-1]:
        assert instruction.source == (__file__, line)
        assert fields(instruction.attributes["metadata"])["op_name"] == "outer/inner/bias"
    assert fields(module[y.name].attributes["metadata"])["op_type"] == "Layer"
    assert module[z.name].source.line == line + 1
    assert "op_name" not in module[z.name].attributes["metadata"]


def test_sharding_and_frontend_attributes_go_on_results():
    b = hl.Builder()
    with b.scope(sharding="{devices=[2,1]<=[2]}", frontend_attributes={"a": "1"}):
        x = b.parameter("f32[4,2]")
        y = b.map(x + 1, lambda a: a * a, frontend_attributes={"b": True})
        z = b.negate(y, sharding="replicated")
    module = b.build()
    marked = [
        instruction.opcode
        for instruction in module.instructions
        if "sharding" in instruction.attributes
    ]
    assert marked == ["parameter", "add", "map", "negate"]
    assert module[y.name].attributes["frontend_attributes"] == '{a="1",b="true"}'
    assert module[z.name].attributes["sharding"] == "{replicated}"
    assert "sharding={devices=[2,1]<=[2]}" in xla_text(module.to_text())


@pytest.mark.parametrize("text", ['a"b\\', "x\ny\t\0", "é日本", "}, /* // '", '"quoted"', "\\101"])
def test_any_string_survives_xla(text):
    b = hl.Builder()
    notes = {"op_name": text, "op_type": text, "frontend_attributes": {"k": text}}
    b.custom_call(f" {text}", shape="f32[]", backend_config={"k": text}, **notes)
    for module in (b.build(), hl.load(xla_text(b.build().to_text()))):
        root = module.entry.root
        found = fields(root.attributes["metadata"]) | fields(root.attributes["frontend_attributes"])
        assert found["op_name"] == found["op_type"] == found["k"] == text
        assert root.ir.custom_call_target == f" {text}"


def test_what_is_constant():
    b = hl.Builder()
    x = b.parameter("f32[<=4,1000000,1000000]")
    two = b.constant(1) + 1
    resized = b.set_dimension_size(b.parameter("f32[4,3]"), two, 0)
    for value, expected in (
        (two, 2),
        (b.get_dimension_size(x, 1) / 1000, 1000),
        (b.get_dimension_size((resized * 2).T, 1), 2),
        (b.opt_barrier(b.tuple(x, (x, two)))[1][1] * 3, 6),
        (b.while_(lambda i: i < 9, lambda i: i * i, two), 16),
    ):
        assert b.is_constant(value)
        assert b.evaluate(value) == expected


def test_what_prevents_a_constant():
    b = hl.Builder()
    x, n = b.parameter("f32[<=4]", name="x"), b.parameter("s32[]", name="n")

    def draw():
        return b.rng(0, 1, shape="f32[]", distribution="rng_uniform", name="noise")

    for value, culprit in (
        (b.tuple(x, n, 1)[1] + 1, r"parameter 1 \(n\)"),
        (b.get_dimension_size(x, 0), r"parameter 0 \(x\)"),
        (b.get_dimension_size(-b.set_dimension_size(x, n, 0), 0), r"parameter 1 \(n\)"),
        (b.call(draw) + 1, "noise, and rng is not"),
        (b.replica_id(), "replica-id"),
    ):
        assert not b.is_constant(value)
        with pytest.raises(hl.HloLabError, match=culprit):
            b.evaluate(value)


def test_how_they_show():
    b = hl.Builder("demo")
    assert b._repr_mimebundle_() == {"text/plain": "<Builder demo: empty>"}
    y = b.reverse(b.parameter("f32[2]", name="x"), 0, name="y")
    assert repr(y) == "%y = f32[2] reverse(%x), dimensions={0}"
    assert repr(b) == "<Builder demo (x: f32[2]) -> f32[2]: 2 instructions>"
    pytest.importorskip("pygraphviz")
    assert "reverse" in b._repr_mimebundle_(include=None, exclude=None)["image/svg+xml"]


def test_a_constant_is_seen_through_any_identity():
    b = hl.Builder()
    pair = b.tuple(b.parameter("f32[]"), 3.0)
    later = b.add_dependency(b.opt_barrier(pair), b.after_all())
    assert not b.is_constant(later[0])
    assert b.evaluate(later[1]) == 3
