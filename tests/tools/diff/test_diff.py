import json
from dataclasses import replace

import pytest

import hlo_lab as hl
from hlo_lab.cli import main
from hlo_lab.tools.diff.picture import merged
from support import ENDLESS, EXAMPLE_LOG, NEGATE, SUM, entry, python, xla_text
from support.disguises import disguised
from support.samples import OPTIMISED

X = "x = f32[4] parameter(0)"
REDUCE = entry(
    X,
    "zero = f32[] constant(0)",
    "r = f32[] reduce(x, zero), dimensions={0}, to_apply=sum",
    "ROOT out = f32[] negate(r)",
    before=SUM,
)
SHORT = entry(X, "a = f32[4] sine(x)", "gone = f32[4] abs(a)", "ROOT b = f32[4] cosine(gone)")
OTHER = entry(X, "a = f32[4] sine(x)", "b = f32[4] cosine(a)", "ROOT gone = f32[4] negate(b)")


def names(found):
    return found.added, found.removed, found.changed


def parts(found):
    return {name: [edit.part for edit in edits] for name, edits in found.edits.items()}


@pytest.mark.parametrize("source", [EXAMPLE_LOG, OPTIMISED, ENDLESS])
def test_names_and_order_are_no_change(source):
    module = hl.load(source)
    copy, new = disguised(module, swaps_names=True)
    found = hl.diff(module, copy.to_text())
    assert found.equal
    assert names(found) == ((), (), ())
    after = found.after.ir
    assert found.old_names[after.label(after.entry, after.entry.root_name)] == (
        module.entry.root.name
    )
    assert len(found.old_names) == len(new)
    assert "no change" in repr(found)
    assert found.to_frame().empty


def test_what_xla_prints_of_a_text_is_no_change():
    text = entry(
        "x = f32[2,2] parameter(0)",
        "c = f32[2,2] constant({{1.0, 0.000010}, {1000000, -0.0}})",
        "d = f32[2,2] dot(x, c), rhs_contracting_dims={0}, lhs_contracting_dims={1}",
        "ROOT t = f32[2,2] transpose(d), dimensions={ 1, 0 }",
    )
    assert hl.diff(text, xla_text(text)).equal
    assert hl.diff(text.replace("-0.0", "0"), xla_text(text)).changed == ("c",)


def test_metadata_is_no_change_but_a_string_that_looks_like_it_is():
    def call(*attributes):
        return entry(
            f'ROOT c = f32[] custom-call(), custom_call_target="f", {", ".join(attributes)}'
        )

    sharding = 'sharding={replicated metadata={op_name="a"}}'
    old = call(sharding, 'metadata={op_name="}, a"}')
    assert hl.diff(old, call("sharding={replicated}")).equal
    config = 'backend_config="a, metadata={1}"'
    assert parts(hl.diff(call(config), call(config.replace("1", "2")))) == {"c": ["backend_config"]}


def test_an_edit_in_a_reducer_stays_there():
    found = hl.diff(REDUCE, disguised(hl.load(REDUCE.replace("add(", "maximum(")))[0])
    assert (found.added, found.removed) == ((), ())
    assert [found.old_names[x] for x in found.changed] == ["c"]


def test_a_copy_of_a_callee_is_added_but_its_caller_is_unchanged():
    twice = REDUCE.replace("negate(r)", "reduce(r, zero), dimensions={}, to_apply=sum")
    split = twice.replace("ENTRY", SUM.replace("sum", "again") + "ENTRY").replace(
        "{}, to_apply=sum", "{}, to_apply=again"
    )
    found = hl.diff(twice, split)
    assert (len(found.added), found.removed, found.changed) == (3, (), ())


def test_an_edit_in_a_computation_that_nothing_calls():
    old = entry(X, before=SUM)
    found = hl.diff(old, old.replace("sum", "other").replace("add(", "maximum("))
    assert names(found) == ((), (), ("c",))


def test_it_says_which_dimension_changed():
    def step(batch):
        return entry(
            f"p = (f32[{batch},3], s32[]) parameter(0)",
            f"x = f32[{batch},3] get-tuple-element(p), index=0",
            f"ROOT t = f32[3,{batch}] transpose(x), dimensions={{1,0}}",
        )

    frame = hl.diff(step(8), step("<=16")).to_frame()
    assert list(zip(frame.instruction, frame.detail, strict=True)) == [
        ("p", "element 0: dimension 0 from 8 to <=16"),
        ("x", "dimension 0 from 8 to <=16"),
        ("t", "dimension 1 from 8 to <=16"),
    ]


def test_the_root_control_edges_and_the_header_count():
    lines = X, "a = f32[4] sine(x)", "b = f32[4] cosine(x)"
    old = entry(*lines)
    assert parts(hl.diff(old, old.replace("a =", "ROOT a ="))) == {"a": ["root"]}
    ordered = old.replace("cosine(x)", "cosine(x), control-predecessors={a}")
    assert parts(hl.diff(old, ordered)) == {"b": ["control-predecessors"]}
    assert hl.diff(ordered, disguised(hl.load(ordered))[0]).equal
    found = hl.diff(old, entry(*lines, header=", is_scheduled=true"))
    assert (found.equal, [x.part for x in found.header]) == (False, ["is_scheduled"])


BROKEN = {
    "cycle": entry("a = f32[] negate(b)", "b = f32[] add(a, c)", "c = f32[] constant(1)", "ROOT d = f32[] abs(b)"),
    "undefined": entry("c = f32[] constant(1)", "ROOT a = f32[] call(c, absent), to_apply=nowhere"),
    "recursion": entry(
        "ROOT a = f32[] call(), to_apply=f",
        before="f {\n c = f32[] constant(1)\n ROOT r = f32[] call(c), to_apply=f\n}\n",
    ),
    "cut": REDUCE.replace("constant(0)", "constant(1)")[:-12],
}  # fmt: skip


@pytest.mark.parametrize("text", BROKEN.values(), ids=BROKEN)
def test_broken_modules(text, tmp_path):
    for seed in range(5):
        assert hl.diff(text, disguised(hl.load(text), seed)[0]).equal
    found = hl.diff(text, disguised(hl.load(text.replace("constant(1)", "constant(2)")))[0])
    assert (found.added, found.removed, list(parts(found).values())) == ((), (), [["value"]])
    assert "could not be drawn" not in hl.diff(text, NEGATE).save(tmp_path / "d.html").read_text()


def test_it_says_what_it_could_not_compare():
    text = entry("ROOT c = f32[99] constant({...})")
    assert "1 constant printed as {...}" in repr(hl.diff(text, text))


def chain(length):
    return hl.load(
        entry("v0 = f32[] parameter(0)", *(f"v{n + 1} = f32[] sine(v{n})" for n in range(length)))
    )


@pytest.mark.parametrize("length", [5_000, pytest.param(100_000, marks=pytest.mark.acceptance)])
def test_a_deep_chain(length):
    module = chain(length).ir
    assert hl.diff(module, disguised(module)[0]).equal
    edited = list(module.instructions)
    for place in range(100, length, 100):
        edited[place] = replace(edited[place], opcode="cosine")
    copy, new = disguised(
        module.with_computation(replace(module.entry, instructions=tuple(edited)))
    )
    assert names(hl.diff(module, copy)) == (
        (),
        (),
        tuple(new["e", f"v{n}"] for n in range(100, length, 100)),
    )


def test_the_text():
    assert repr(hl.diff(SHORT, OTHER)).splitlines() == [
        "m: 1 added, 1 removed, 1 changed",
        "@ e",
        "- %gone = f32[4] abs(%a)",
        "~ %b = f32[4] cosine(%a)",
        "      operands: gone → a",
        "+ %gone = f32[4] negate(%b)",
    ]


def test_the_graph_has_what_was_removed():
    module, changes = merged(hl.diff(SHORT, OTHER))
    assert changes == {"gone.removed": "removed", "b": "changed", "gone": "added"}
    assert module["gone.removed"].operands == ("a",)
    module, changes = merged(hl.diff(REDUCE, NEGATE))
    assert {changes[x] for x in ("r", "a", "b", "c")} == {"removed"}
    assert module["r"].calls == (("to_apply", "sum"),)


def test_the_command(tmp_path, capsys):
    old, new = tmp_path / "old.hlo", tmp_path / "new.hlo"
    old.write_text(SHORT)
    new.write_text(OTHER)
    assert main(["diff", str(old), str(old)]) == 0
    assert main(["diff", str(old), str(tmp_path / "absent")]) == 2
    capsys.readouterr()
    assert main(["diff", str(old), str(new), "--json", "-o", str(tmp_path / "d.html")]) == 1
    data = json.loads(capsys.readouterr().out)
    assert (data["added"], data["removed"], data["changed"]) == (["gone"], ["gone"], ["b"])
    assert "<iframe" in (tmp_path / "d.html").read_text()


def test_a_diff_and_its_text_import_nothing_heavy():
    code = f"""import sys, hlo_lab as hl
repr(hl.diff({SHORT!r}, {OTHER!r}))
print(sorted({{"jax", "pandas", "plotly", "IPython"}} & set(sys.modules)))"""
    assert python(code) == "[]"


def test_its_modules_are_handles():
    found = hl.diff(SHORT, OTHER)
    assert (found.before, found.after) == (hl.load(SHORT), hl.load(OTHER))
    assert found.before[found.removed[0]].to_text() == "%gone = f32[4] abs(%a)"


def test_a_users_text_stays_text():
    text = entry('ROOT c = f32[] custom-call(), custom_call_target="<img src=x>"')
    page = hl.diff(NEGATE, text)._repr_mimebundle_()["text/html"]
    assert "<img src=x" not in page
    assert "&lt;img src=x" in page
