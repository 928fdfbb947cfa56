import pickle

import pytest

import hlo_lab as hl
from support import SUM, entry

TWICE = entry(
    "a = f32[4] parameter(0)",
    "zero = f32[] constant(0)",
    "ROOT r = f32[] reduce(a, zero), dimensions={0}, to_apply=sum",
    before=SUM,
)


def test_structure():
    m = hl.load(TWICE)
    assert (m.name, m.entry.name, list(m.computations)) == ("m", "e", ["sum", "e"])
    assert [instruction.name for instruction in m.instructions] == ["a", "b", "c", "a", "zero", "r"]
    assert m.computations["sum"].root.name == "c"
    r = m["r"]
    assert (r.opcode, str(r.shape), r.operands) == ("reduce", "f32[]", ("a", "zero"))
    assert dict(r.attributes) == {"dimensions": "{0}", "to_apply": "sum"}


def test_a_repeated_name_needs_its_computation():
    m = hl.load(TWICE)
    assert str(m["e/a"].shape) == "f32[4]"
    assert str(m["sum/a"].shape) == "f32[]"
    with pytest.raises(hl.HloLabError, match="sum/a, e/a"):
        m["a"]
    assert list(m.to_frame().instruction) == ["sum/a", "b", "c", "e/a", "zero", "r"]


def test_an_unknown_name_gets_suggestions():
    m = hl.load(TWICE)
    with pytest.raises(hl.HloLabError, match="Did you mean zero"):
        m["zeros"]
    with pytest.raises(KeyError, match="Did you mean sum"):
        m.computations["summ"]
    with pytest.raises(hl.HloLabError, match="no computation of m named"):
        m.computations[["sum"]]
    assert ("zero" in m, "e/zero" in m, "sum/zero" in m) == (True, True, False)


def test_equality_ignores_the_text_but_not_the_content():
    m = hl.load(TWICE)
    moved = hl.load("\n\n" + TWICE.replace(", dimensions", ",   dimensions"))
    assert m == moved
    assert hash(m) == hash(moved)
    assert m != hl.load(TWICE.replace("constant(0)", "constant(1)"))
    assert m != hl.load(TWICE.replace("dimensions={0}", "dimensions={}"))


def test_it_is_immutable():
    m = hl.load(TWICE)
    with pytest.raises(AttributeError):
        m["r"].opcode = "add"
    with pytest.raises(TypeError):
        m.computations["sum"] = m.entry


def test_a_deep_chain_needs_no_recursion():
    lines = (f"x{n} = f32[] negate(x{n - 1})" for n in range(1, 20_000))
    m = hl.load(entry("x0 = f32[] parameter(0)", *lines))
    assert pickle.loads(pickle.dumps(m)) == m
    assert repr(m) == "<Module m: 1 computation, 20,000 instructions>"
    assert hl.upgrade(m).changes == ()


def test_source_from_both_kinds_of_metadata():
    tables = """
FileNames
1 "a.py"
2 "caf\\303\\251.py"
FunctionNames
1 "f"
FileLocations
1 {file_name_id=2 function_name_id=1 line=7 end_line=7 column=1 end_column=2}
StackFrames
1 {file_location_id=1 parent_frame_id=1}
"""
    m = hl.load(
        entry(
            "x = f32[] parameter(0), metadata={stack_frame_id=1}",
            'y = f32[] abs(x), metadata={op_name="source_line=1" source_file="b.py" source_line=9}',
            "z = f32[] abs(y), metadata={stack_frame_id=0}",
            before=tables,
        )
    )
    assert [instruction.source for instruction in m.instructions] == [
        ("café.py", 7),
        ("b.py", 9),
        None,
    ]
