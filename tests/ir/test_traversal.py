"""Backward slices and walks of the call graph."""

import pytest

import hlo_lab as hl
from hlo_lab.ir import traversal
from support import entry

DIAMOND = entry(
    "a = f32[] parameter(0)",
    "unused = f32[] parameter(1)",
    "left = f32[] abs(a)",
    "dead = f32[] sine(a)",
    "right = f32[] negate(a), control-predecessors={dead}",
    "ROOT r = f32[] add(right, left)",
)


def calling(name, *callees):
    calls = "".join(f" c{n} = f32[] call(p), to_apply={x}\n" for n, x in enumerate(callees))
    return f"{name} {{\n p = f32[] parameter(0)\n{calls}}}\n"


def names(items):
    return [item.name for item in items]


def test_a_slice_follows_operands_and_keeps_the_order():
    main = hl.load(DIAMOND).ir.entry
    assert names(traversal.backward_slice(main, ["r"])) == ["a", "left", "right", "r"]
    assert names(traversal.backward_slice(main, ["r"], {"left", "right"})) == ["left", "right", "r"]
    kept = traversal.backward_slice(main, ["left"], keep_parameters=True)
    assert names(kept) == ["a", "unused", "left"]


def test_dependencies_survive_cycles_and_undefined_names():
    main = hl.load(entry("a = f32[] abs(b)", "b = f32[] abs(c)", "c = f32[] add(a, gone)")).ir.entry
    assert traversal.dependencies(main, ["a"]) == {"a", "b", "c", "gone"}
    assert traversal.dependencies(main, ["a"], stops={"b"}) == {"a", "b"}


def test_the_orders_of_a_graph():
    edges = {"a": "bc", "b": "d", "c": "da", "d": ""}
    assert "".join(traversal.breadth_first("a", edges.get)) == "abcd"
    assert "".join(traversal.post_order("ab", edges.get)) == "dbca"


def test_a_chain_longer_than_the_stack():
    order = traversal.post_order([10_000], lambda node: [node - 1] if node else [])
    assert list(order) == list(range(10_001))


def test_callees_come_first():
    text = calling("outer", "inner", "gone") + calling("inner") + calling("dead")
    module = hl.load(f"HloModule m\n{text}ENTRY {calling('e', 'outer', 'outer')}").ir
    assert traversal.callee_names(module, module.computations["outer"]) == ["inner"]
    order = names(traversal.callees_first(module))
    assert order.index("inner") < order.index("outer") < order.index("e")
    assert list(traversal.without_dead_computations(module).computations) == ["outer", "inner", "e"]


def test_a_cycle_of_calls_has_no_order():
    module = hl.load(f"HloModule m\n{calling('f', 'f')}ENTRY {calling('e', 'f')}").ir
    with pytest.raises(hl.HloLabError, match="call themselves: f"):
        traversal.callees_first(module)
