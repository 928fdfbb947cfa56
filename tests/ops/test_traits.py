"""The traits of opcodes. The expected sets are copied from the XLA functions that they name."""

import pytest

import hlo_lab as hl
from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.module import CALLS_ONE, Instruction
from hlo_lab.ir.shapes import OmittedShape
from hlo_lab.ops import traits
from hlo_lab.ops.custom_calls.registered import register
from hlo_lab.ops.op import OPCODES, TARGETS, Family, attributes_of
from hlo_lab.ops.table import async_phase, family_of, plain_opcode
from support import entry

SETS = {name: value for name, value in vars(traits).items() if isinstance(value, frozenset)}


def instruction(opcode, attributes="", operands=("x",)):
    return Instruction("y", opcode, OmittedShape(), operands, attributes=Attributes(attributes))


def own(opcodes):
    return {opcode for opcode in opcodes if opcode in OPCODES}


def test_side_effects_are_those_of_has_side_effect_no_recurse():
    assert own(traits.SIDE_EFFECTS) == {
        *("send", "send-done", "recv", "recv-done", "infeed", "outfeed"),
        *("rng", "rng-get-and-update-state", "collective-broadcast"),
        *("all-reduce-start", "all-reduce-done", "all-gather-start", "all-gather-done"),
        *("collective-permute-start", "collective-permute-done"),
    }


@pytest.mark.parametrize(
    ("opcode", "attributes", "expected"),
    [
        ("add", "", False),
        ("rng-bit-generator", "", False),
        ("outfeed", "", True),
        ("custom-call", 'custom_call_target="f"', False),
        ("custom-call", 'custom_call_target="f", custom_call_has_side_effect=true', True),
        ("custom-call-start", 'custom_call_target="f", custom_call_has_side_effect=true', True),
        ("all-reduce", "channel_id=1", False),
        ("all-reduce", "constrain_layout=true", True),
        ("slice-start", "", False),
    ],
)
def test_attributes_decide_some_side_effects(opcode, attributes, expected):
    assert traits.has_side_effect(instruction(opcode, attributes)) is expected


def test_control_flow_is_that_of_get_instruction_call_context():
    assert {"call", "conditional", "while"} == traits.CONTROL_FLOW
    assert {"fusion-start", "async-start", "scan"} < traits.CALLS_WHOLE
    assert traits.CALLS_WHOLE.isdisjoint({"reduce", "map", "sort", "reduce-scatter-start"})


def test_aliasing_ops_define_no_array_in_hlo_dataflow_analysis():
    assert own(traits.ALIASING) - {"send-done"} == {
        *("bitcast", "add-dependency", "while", "call", "conditional", "get-tuple-element"),
        *("domain", "opt-barrier", "tuple", "async-update", "async-done", "copy-done"),
        *("all-gather-done", "all-reduce-done", "collective-permute-done", "recv-done"),
    }


def test_in_place_has_those_of_is_default_in_place_operation():
    assert {"dynamic-update-slice", "scatter", "all-reduce-start"} <= traits.IN_PLACE


@pytest.mark.parametrize(("name", "definition"), [*OPCODES.items(), *TARGETS.items()])
def test_traits_do_not_contradict_each_other(name, definition):
    assert not (definition.has_side_effect and definition.is_pure)
    assert definition.is_free or not (definition.forwards_operand or definition.is_plumbing)
    assert definition.calls_whole or not (definition.is_call or definition.is_control_flow)
    assert not (definition.forwards_operand and definition.updates_in_place)


@pytest.mark.parametrize(
    ("opcode", "phase", "plain"),
    [
        ("all-reduce-start", "start", "all-reduce"),
        ("slice-update", "update", "slice"),
        ("recv-done", "done", "recv"),
        ("future-op-start", "start", "future-op"),
        ("dynamic-update-slice", None, "dynamic-update-slice"),
        ("send", None, "send"),
        ("done", None, "done"),
    ],
)
def test_phases_of_asynchronous_ops(opcode, phase, plain):
    assert (async_phase(opcode), plain_opcode(opcode)) == (phase, plain)


def test_a_wrapped_op_is_in_the_family_of_the_plain_one():
    assert {"all-to-all-start", "reduce-scatter-done"} < traits.COLLECTIVES
    assert family_of("slice-start") is Family.MOVEMENT
    assert traits.DONE_OF["send"] == "send-done"
    assert traits.DONE_OF["copy-start"] == "copy-done"
    assert "slice-start" in traits.ASYNC_STARTS - set(traits.DONE_OF)


@pytest.mark.parametrize("opcode", ["future-op", "future-op-start", "cross-replica-sum", ""])
def test_nothing_is_assumed_of_an_unknown_or_retired_opcode(opcode):
    unknown = instruction(opcode)
    assert not [name for name, opcodes in SETS.items() if opcode in opcodes]
    assert traits.has_side_effect(unknown)
    assert not traits.traits_of(unknown).is_pure
    assert not traits.traits_of(unknown).is_free
    assert unknown.operands[traits.moved_operands(opcode)] == ()


@pytest.mark.parametrize(
    ("opcode", "moved"), [("gather", "a"), ("pad", "ab"), ("concatenate", "abc"), ("add", "")]
)
def test_moved_operands(opcode, moved):
    assert "abc"[traits.moved_operands(opcode)] == moved


def test_a_custom_call_has_the_traits_of_its_target():
    marker = instruction("custom-call", 'custom_call_target="Sharding"')
    assert traits.is_annotation(marker)
    assert not traits.is_annotation(instruction("custom-call", 'custom_call_target="f"'))
    assert not traits.is_annotation(instruction("copy"))
    register("Sharding", abs)
    try:
        assert not traits.is_annotation(marker)
    finally:
        register("Sharding", None)


@pytest.mark.parametrize(
    ("opcode", "key"),
    [
        (opcode, key)
        for opcode, definition in OPCODES.items()
        for key in attributes_of(definition)
        if key in CALLS_ONE
    ],
)
def test_the_parser_knows_each_op_that_calls(opcode, key):
    """It cannot import the table, so it has a list of its own."""
    module = hl.load(entry("x = f32[] parameter(0)", f"ROOT y = f32[] {opcode}(x), {key}=absent"))
    assert any("absent" in finding.message for finding in module.findings)
