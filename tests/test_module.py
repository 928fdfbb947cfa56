"""The public handles on a module and its parts."""

import gc
import pickle

import pytest

import hlo_lab as hl
from support import SUM, entry

TEXT = entry(
    "x = f32[2,3] parameter(0)",
    "zero = f32[] constant(0)",
    "ROOT total = f32[2] reduce(x, zero), dimensions={1}, to_apply=sum",
    before=SUM,
)


@pytest.mark.parametrize(
    "pick",
    [
        lambda m: m.entry.root,
        lambda m: m["total"],
        lambda m: m.instructions[-1],
        lambda m: m.computations["e"].instructions[2],
    ],
)
def test_an_instruction_is_explained_the_same_once_its_module_is_gone(pick):
    module = hl.load(TEXT)
    expected, instruction = repr(hl.explain(module, "total")), pick(module)
    del module
    gc.collect()
    assert repr(hl.explain(instruction)) == expected
    assert "f32[2,3]" in expected


def test_handles_are_equal_where_their_text_is():
    one, other = hl.load(TEXT), hl.load("\n" + TEXT)
    assert (one, one.entry, one["x"]) == (other, other.entry, other.entry.parameters[0])
    assert len({one, other}) == 1
    assert one["x"] != one["zero"]
    assert one != hl.load(TEXT.replace("constant(0)", "constant(1)"))


def test_a_handle_survives_pickling():
    instruction = pickle.loads(pickle.dumps(hl.load(TEXT)["total"]))
    assert (instruction.name, instruction.operands, instruction.line) == (
        "total",
        ("x", "zero"),
        10,
    )
    assert "f32[2,3]" in repr(hl.explain(instruction))


def test_instructions_serve_as_a_tuple_does():
    module = hl.load(TEXT)
    names = ["a", "b", "c", "x", "zero", "total"]
    found = module.instructions
    assert [x.name for x in found] == [found[n].name for n in range(len(found))] == names
    assert [x.name for x in (*found[-2:], *reversed(found))] == names[-2:] + names[::-1]
    assert (
        found == tuple(found) == module.computations["sum"].instructions + module.entry.instructions
    )
    assert found != module.entry.instructions
    assert (module["zero"] in found, found.index(module["zero"])) == (True, 4)
