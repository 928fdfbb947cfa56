import gc
import io
import json
import pickle
import weakref

import pytest

import hlo_lab as hl
from hlo_lab.cli import main
from hlo_lab.ops.op import OPCODES, TARGETS
from hlo_lab.viewer.explorer.details import instruction_details
from hlo_lab.viewer.explorer.subject import Subject
from support import CHECKOUT, SUM, entry, python, shared_files

DOT = "dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
TEXT = entry(
    *("a = f32[20,317] parameter(0)", "b = f32[317,30] parameter(1)", f"d = f32[20,30] {DOT}"),
    *("z = f32[] constant(0)", "r = f32[20] reduce(d, z), dimensions={1}, to_apply=sum"),
    before=SUM,
)


def words(*arguments, **options):
    return " ".join(repr(hl.explain(*arguments, **options)).split())


def html(explanation):
    return explanation._repr_mimebundle_()["text/html"]


def test_the_op_reference_is_up_to_date():
    """In a process of its own, where no test has registered a custom-call."""
    code = "from docs.write_ops import PAGE, page; print(PAGE.read_text('utf-8') == page())"
    assert python(code, cwd=CHECKOUT) == "True", "Run python docs/write_ops.py"


def test_every_name_in_the_table_has_its_meaning_and_an_example():
    for name, definition in {**OPCODES, **TARGETS}.items():
        found = hl.explain(name)
        assert " ".join(definition.__doc__.split()) in " ".join(repr(found).split())
        assert "Example" in html(found)


@pytest.mark.parametrize(
    ("word", "name"),
    [
        ("cross-replica-sum", "all-reduce"),
        ("less-than", "compare"),
        ("kGetTupleElement", "get-tuple-element"),
        (" stablehlo.dynamic_slice\n", "dynamic-slice"),
        ("slice-start", "slice-start"),
        ("TopK", "TopK"),
    ],
)
def test_other_spellings(word, name):
    assert hl.explain(word).name == name


def test_an_instruction_reaches_its_operands_however_it_was_come_by():
    m = hl.load(TEXT)
    expected = words(m, "d")
    assert "Contracts dimension 1 (size 317) of a" in expected
    assert words(m.entry.instructions[2]) == words(m["d"]) == words(TEXT, "e/d") == expected
    assert words(pickle.loads(pickle.dumps(m))["d"]) == expected
    assert words(f"ROOT %d = f32[20,30] {DOT.replace('a, b', 'f32[20,317] %a, f32[317,30] %b')}") == expected  # fmt: skip


def test_an_instruction_outlives_its_module_however_it_was_come_by():
    m = hl.load(TEXT)
    expected, kept = [words(m, "r"), words(m, "d")], [m["r"], m.entry.instructions[2]]
    module = weakref.ref(m)
    del m
    gc.collect()
    assert module() is None
    assert list(map(words, kept)) == expected


def test_a_line_without_the_shapes_of_its_operands_asks_for_them():
    assert "takes the shape of a, b" in words(f"d = f32[20,30] {DOT}")


def test_two_modules_with_the_same_names_stay_apart():
    first, second = hl.load(TEXT), hl.load(TEXT.replace("317", "419"))
    assert "317" in words(first.entry.instructions[2])
    assert "317" not in words(second.entry.instructions[2])


def test_a_value_of_the_builder():
    b = hl.Builder()
    total = b.reduce(b.parameter("f32[2,3]", name="x"), 0, "add", [1])
    links = hl.explain(total).to_frame()
    assert list(links[links.operand == "x"].element) == [(n // 3, n % 3) for n in range(6)]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("y = f32[3] add(f32[3] a, f32[4] b)", "It is not valid: y "),
        ("y = f32[4] negate(f32[3] a)", "declared f32[4], but its operands give f32[3]"),
        ("y = f32[3] gathr(f32[3] a)", "Did you mean gather"),
        ("`I0101 12:00:00.1 7 run.cc:12] %y = f32[3] negate(f32[3] %a)`", "negate(f32[3] a)"),
        ("y = q9[3] negate(q9[3] a)", "unknown type"),
        ("y = f32[3] fusion(f32[3] a), kind=kLoop, calls=%fused", "takes the computation fused"),
        ("y = pred[3] equal-to(f32[3] a, f32[3] b)", "earlier year"),
        ("y = f32[2,4] dot(f32[2,3] a, f32[3,4] b)", "Contracts dimension 1 (size 3)"),
        ("y = transpose(f32[2,3] a), dimensions={1,0}", "y = f32[3,2] transpose"),
        ("y = bf16[8]{0:T(256)} copy(f32[8]{0:T(256)} a)", "y = bf16[8]{0:T(256)} copy(f32[8]{0:T(256)} a) Copies"),
        ("y = f32[3] negate(f32[3] a), sharding={devices=[2,2]<=[4]}", "tiles 2 dimensions"),
    ],
)  # fmt: skip
def test_an_odd_instruction_gets_what_can_be_said(line, said):
    assert said in words(line)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["gahter"], {}, "Did you mean gather"),
        (["mul"], {}, "Did you mean .*multiply"),
        ([""], {}, "no opcode"),
        ([3], {}, "got int"),
        ([hl.load(TEXT)], {}, 'hl.explain\\(module, "r"\\)'),
        ([TEXT, "dd"], {}, "no instruction named 'dd'"),
        ([TEXT, 3], {}, "by its name"),
        (["f32[2,x]"], {}, "dimension 1"),
        (["f32[2] f32[3]"], {}, "character 8"),
        (["y = f32[2] add(f32[2] a, f32["], {}, "never closed|cut short"),
        (["dot"], {"shape": "f32[2]"}, "goes with a sharding"),
        (["{replicated}", "f32[2]"], {}, "as shape="),
        (["{replicated}"], {"shape": (2, 3)}, "takes text"),
        (["{devices=[2,2]0,1}"], {}, "4 places for 2 devices"),
        (["{devices=[2]0,1}"], {"shape": "f32[2,2]"}, "tiles 1 dimension"),
        (["{banana}"], {}, "Cannot read the sharding"),
    ],
)
def test_wrong_arguments(arguments, options, message):
    with pytest.raises(hl.HloLabError, match=message):
        hl.explain(*arguments, **options)


def test_a_users_text_stays_text():
    page = html(hl.explain('y = f32[2] custom-call(), custom_call_target="`<img src=x>`"'))
    assert "<img" not in page
    assert "&lt;img" in page


def test_the_explorer_says_what_this_one_does():
    subject = Subject(hl.load(TEXT.replace("f32[20] reduce", "f32[21] reduce")).ir)
    assert "317" in instruction_details(subject, "d")["about"]
    assert instruction_details(subject, "r")["about"].startswith("Folds away")


def test_the_command(capsys, tmp_path):
    (tmp_path / "m.hlo").write_text(TEXT)
    assert main(["explain", str(tmp_path / "m.hlo"), "d", "-o", str(tmp_path / "d.html")]) == 0
    assert "size 317" in capsys.readouterr().out
    assert "<table>" in (tmp_path / "d.html").read_text("utf-8")
    assert main(["explain", "{devices=[2]1,0}", "--shape", "f32[6]", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [(x["device"], x["start"], x["stop"]) for x in rows] == [(1, [0], [3]), (0, [3], [6])]
    assert main(["explain", "gahter"]) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_the_command_decodes_standard_input(encoding, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("f32[3,5]\r\n".encode(encoding))))
    assert main(["explain", "-"]) == 0
    assert "An array of 3 × 5" in capsys.readouterr().out


def test_the_words_need_neither_jax_nor_a_notebook():
    heavy = "{'jax', 'pandas', 'plotly', 'IPython', 'ipywidgets'} & set(sys.modules)"
    assert python(f"import sys, hlo_lab as hl; repr(hl.explain('dot')); print({heavy})") == "set()"


@pytest.mark.acceptance
@pytest.mark.parametrize("path", shared_files("corpus/**/*optimizations.txt"))
def test_real_instructions_are_called_invalid_only_if_the_check_agrees(path):
    m = hl.load(path).ir
    faulty = {x.instruction for x in hl.check(m) if x.severity == "error"}
    for owner, instruction in {x.opcode: (owner, x) for owner, x in m.walk()}.values():
        label = m.label(owner, instruction.name)
        assert "is not valid" not in words(m, label) or label in faulty
