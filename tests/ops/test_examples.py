"""Every definition's examples, on the interpreter and on XLA."""

import re
from importlib import metadata

import pytest

import hlo_lab as hl
from hlo_lab.ops.op import OPCODES, TARGETS
from hlo_lab.ops.table import definition_of
from support.op_examples import DEFINITIONS, EXAMPLES, assert_gives, inputs_of

# The names that do not follow from those in jaxlib's enum.
SPELLINGS = {
    "clz": "count-leading-zeros",
    "cos": "cosine",
    "exp": "exponential",
    "expm1": "exponential-minus-one",
    "log1p": "log-plus-one",
    "optimization-barrier": "opt-barrier",
    "population-count": "popcnt",
    "sin": "sine",
    "top-k": "topk",
}
# jaxlib 0.10 knows these opcodes, but cannot compile them for CPU.
NOT_COMPILED_BY_0_10 = {"mulhi", "asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh"}


def jaxlib_opcodes():
    import jax  # noqa: F401 (jaxlib needs it loaded first)
    from jaxlib import _hlo

    names = (name[1:] for name in dir(_hlo.HloOpcode) if name.startswith("k"))
    dashed = (re.sub(r"(?<!^)(?=[A-Z])", "-", name).lower() for name in names)
    return {SPELLINGS.get(name, name) for name in dashed}


def test_every_opcode_of_jaxlib_is_defined():
    known = jaxlib_opcodes()
    assert len(known) > 130
    assert known - set(OPCODES) == set()


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_definition_is_whole(name):
    definition = DEFINITIONS[name]
    assert definition.__doc__
    shown = [
        instruction
        for example in definition.examples
        for instruction in hl.load(example.module_text()).ir.instructions
        if name == instruction.opcode or definition_of(instruction) is definition
    ]
    assert shown, "no example uses it"
    assert name in TARGETS or name in {instruction.opcode for instruction in shown}


@pytest.mark.parametrize("example", EXAMPLES)
def test_on_the_reference(example):
    module = hl.load(example.module_text())
    if example.gives is NotImplemented:
        with pytest.raises(hl.BackendError, match=r"run\.unsupported"):
            hl.run(module, inputs_of(example), on="reference")
        return
    found = hl.run(module, inputs_of(example), on="reference").per_device
    wanted = example.gives if example.devices > 1 else [example.gives]
    for outputs, gives in zip(found, wanted, strict=True):
        assert_gives(outputs, gives)


@pytest.mark.parametrize(
    "example", [x for x in EXAMPLES if x.values[0].devices == 1 and not x.values[0].not_on_xla]
)
def test_on_xla(example):
    module = hl.load(example.module_text())
    opcodes = {instruction.opcode for instruction in module.instructions}
    if newer := opcodes - jaxlib_opcodes():
        pytest.skip(f"this jaxlib lacks {', '.join(newer)}")
    if metadata.version("jaxlib").startswith("0.10.") and opcodes & NOT_COMPILED_BY_0_10:
        pytest.skip(f"jaxlib 0.10 cannot compile {module.entry.root.opcode} for CPU")
    assert_gives(hl.run(module, inputs_of(example)).outputs, example.gives)
