"""jaxlib's parser is the reference: what we print must mean to it what the original did."""

import csv
import re

import pytest

import hlo_lab as hl
from support import SHARED, SKIP_ABSENT, SUM, entry, shared, shared_files, xla_text

X = "x = f32[4] parameter(0)"
ZERO = "zero = f32[] constant(0)"
FORMS = {
    "tiles and memory space": entry("x = bf16[8,128]{1,0:T(8,128)(2,1)S(1)} parameter(0)"),
    "scalar with a layout": entry("x = s32[]{:T(128)} parameter(0)"),
    "element size": entry("x = s4[8]{0:E(4)} parameter(0)"),
    "bounds": entry("x = f32[<=5,3,?] parameter(0)"),
    "spaces in a shape": entry("x = ( f32[2, 3] {1, 0}, /*index=1*/ (), token[] ) parameter(0)"),
    "buffer": entry(X, 'p = b(f32[4]) custom-call(x), custom_call_target="Pin"'),
    "typed operands": entry(X, "%y = f32[4]{0} add(f32[4]{0} %x, /*index=1*/f32[4] %x)"),
    "one line": "HloModule m ENTRY e { x = f32[] parameter(0) ROOT y = f32[] abs(x) }",
    "several lines": entry(X, "y = f32[2]\n slice(\n x\n ) // why\n , slice=\n {[0:4:2]}"),
    "root in the middle": entry(f"ROOT {X}", "y = f32[4] abs(x)"),
    "omitted shapes": entry(X, "y = abs(x)", "z = tuple(x, y)"),
    "literals": entry(
        "a = f32[2,2] constant({ /*i0=0*/ {1e-3, -inf}, // row\n {nan(0x1), -0} })",
        "b = c64[] constant((1, -2.5))",
        "c = (s32[], pred[2]) constant((7, {true, false}))",
    ),
    "strings": entry(X, r'y = f32[4] abs(x), metadata={op_name="a, b={\"c\"} // )" source_line=3}'),
    "json over lines": entry(X, 'y = f32[4] abs(x), backend_config={"a":\n{"b": ["}"]\n}\n}'),
    "string over lines": entry(X, 'y = f32[4] abs(x), backend_config="a\n z = f32[] b(c)"'),
    "literal attribute": entry(
        'c = f32[] custom-call(), custom_call_target="f", literal=s32[2]{0} {1, 2}',
        'd = f32[] custom-call(), custom_call_target="f", literal=s32[] 7, api_version=API_VERSION_TYPED_FFI',
    ),
    "sharding": entry(f"{X}, sharding={{devices=[2,2]<=[2,2]T(1,0) last_tile_dim_replicate}}"),
    "replica groups": entry(
        X,
        "y = f32[4] all-reduce(x), replica_groups=[2,2]<=[2,2]T(1,0), to_apply=sum",
        "z = f32[4] all-reduce(y), replica_groups=mesh['a'=2,'b'=2] {'a'}, to_apply=sum",
        before=SUM,
    ),
    "convolution": entry(
        "x = f32[1,4,1] parameter(0)",
        "y = f32[1,4,1] convolution(x, x), window={size=4 pad=1_2}, dim_labels=b0f_i0o->b0f",
    ),
    "control edges": entry(X, "y = f32[4] abs(x)", "z = f32[4] abs(x), control-predecessors={%y}"),
    "async": entry(
        X,
        's = ((f32[4]), f32[4], s32[]) async-start(x), async_execution_thread="t", calls=f',
        "d = f32[4] async-done(s)",
        before='f { p = f32[4] parameter(0) ROOT q = f32[4] abs(p) }, execution_thread="t"\n',
    ),
    "header": entry(
        X,
        header=", is_scheduled=true, input_output_alias={ {}: (0, {}, may-alias) },\n"
        " entry_computation_layout={(f32[4]{0})->\n f32[4]{0}}, num_partitions=2",
    ),
    "entry first": entry(X) + SUM,
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_forms(text):
    m = hl.load(text)
    assert m.findings == ()
    assert xla_text(m.to_text()) == xla_text(text)
    assert hl.load(m.to_text()) == m


def test_nested_operands_get_names():
    m = hl.load(entry(X, "r = f32[4] add(f32[4] abs(x), f32[4] abs(f32[4] constant({1,2,3,-4})))"))
    assert [instruction.opcode for instruction in m.instructions] == [
        "parameter",
        "abs",
        "constant",
        "abs",
        "add",
    ]
    assert hl.load(m.to_text()) == m
    assert hl.run(m, [[-1, -1, 1, 1]]).outputs[0].tolist() == [2, 3, 4, 5]


def test_inline_computations_get_names():
    inline = "{ a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }"
    m = hl.load(entry(X, ZERO, f"r = f32[] reduce(x, zero), dimensions={{0}}, to_apply={inline}"))
    assert m.ir["r"].calls == (("to_apply", "r.to_apply"),)
    assert hl.load(m.to_text()) == m
    assert hl.run(m, [[1, 2, 3, 4]]).outputs[0] == 10


def test_a_lone_instruction_takes_its_operands_as_parameters():
    m = hl.load("%r = f32[2] subtract(f32[2] %a, f32[2] %b)\n")
    assert [finding.severity for finding in m.findings] == ["note", "note"]
    assert hl.run(m, [[5, 5], [1, 2]]).outputs[0].tolist() == [4, 3]


def test_unknown_opcodes_types_and_attributes_print_back():
    line = "%y = f3e1m1[4]{0} teleport(%x), distance={far=[1, 2]}, when=now"
    assert hl.load(entry(X, line))["y"].to_text() == line


@pytest.mark.parametrize("path", shared_files("cases/*.[lt][ox][gt]"))
def test_real_reports_survive_printing(path):
    m = hl.load(path)
    assert hl.load(m.to_text()) == m


def corpus():
    if not SHARED.is_dir():
        return [pytest.param(None, 0, marks=SKIP_ABSENT)]
    with shared("MANIFEST.tsv").open() as manifest:
        rows = [row for row in csv.DictReader(manifest, delimiter="\t") if row["instructions"]]
    return [pytest.param(row["file"], int(row["instructions"]), id=row["file"]) for row in rows]


@pytest.mark.parametrize(("name", "instructions"), corpus())
def test_corpus_agrees_with_jaxlib(name, instructions):
    text = shared(name).read_text()
    m = hl.load(text)
    assert len(m.instructions) == instructions
    assert not [finding for finding in m.findings if finding.severity == "error"]
    assert hl.load(m.to_text()) == m
    try:
        original = xla_text(text)
    except RuntimeError as error:
        if not (dropped := re.search(r"Unknown opcode: ([\w-]+)", str(error))):
            raise
        pytest.skip(f"this jaxlib no longer has the opcode {dropped[1]}")
    # XLA makes up a name for a module that has none, and data for an elided constant.
    made_up = re.compile(r"\AHloModule [\w.\-]+" + (r"|constant\(\{.*" if "{...}" in text else ""))
    assert made_up.sub("", xla_text(m.to_text())) == made_up.sub("", original)
