import pytest

import hlo_lab as hl
from support import SUM, entry, python

GIVEN = (
    "x = f32[4] parameter(0)",
    "m = f32[4,3] parameter(1)",
    "i = s32[] parameter(2)",
    "p = pred[4] parameter(3)",
    "z = f32[] parameter(4)",
    "k = s32[2,1] parameter(5)",
)
GATHER = "offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1"
SCATTER = (
    "update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, "
    "index_vector_dim=1, to_apply=sum"
)


def errors(*lines, **options):
    found = hl.check(entry(*GIVEN, *lines, **{"before": SUM, **options}))
    return [finding for finding in found if finding.severity == "error"]


def underlined(finding):
    row, carets = finding.excerpt.split("\n")[:2]
    return row[carets.index("^") : len(carets)]


@pytest.mark.parametrize(
    ("line", "code", "words", "part"),
    [
        ("f32[5]{0} negate(x)", "shape.negate", "declared f32[5], but its operands give f32[4]", "f32[5]{0}"),
        ("(f32[<=5]) tuple(x)", "shape.tuple", "declared (f32[<=5]), but its operands give (f32[4])", "(f32[<=5])"),
        ("f32[<=5] negate(x)", "shape.negate", "declared f32[<=5]", "f32[<=5]"),
        ("f32[4] add(x, z)", "shape.add", "same dimensions, but has f32[4] and f32[]", "add"),
        ("f32[4] add(x, p)", "shape.add", "one element type, but has f32[4] and pred[4]", "add"),
        ("f32[4] add(x)", "shape.add", "has 1 operand; add takes 2", "add"),
        ("s32[] sine(i)", "shape.sine", "needs float or complex operands, but has s32[]", "sine"),
        ("f32[4] select(x, x, x)", "shape.select", "needs pred elements in its first operand", "select"),
        ("f32[4] compare(x, x), direction=LT", "shape.compare", "give pred[4]", "f32[4]"),
        ("pred[4] compare(x, x)", "attribute.compare", "needs the attribute direction=", "r"),
        ("pred[4] compare(x, x), direction=LESS", "attribute.compare", "one of EQ, NE", "direction=LESS"),
        ("f32[4] reverse(x), dimension={0}", "attribute.reverse", "it has dimension=", "r"),
        ("f32[4] reverse(x), dimensions={a}", "attribute.reverse", "list of whole numbers", "dimensions={a}"),
        ("f32[3,4] transpose(m), dimensions={1,1}", "shape.transpose", "distinct dimensions", "dimensions={1,1}"),
        ("f32[3,4] broadcast(x), dimensions={0}", "shape.broadcast", "of size 4, at dimension 0", "dimensions={0}"),
        ("f32[2] slice(x), slice={[3:5]}", "shape.slice", "takes [3:5]", "slice={[3:5]}"),
        ("f32[0] pad(x, z), padding=-3_-2", "shape.pad", "to size -1", "padding=-3_-2"),
        ("f32[5] dynamic-slice(x, i), dynamic_slice_sizes={5}", "shape.dynamic-slice", "covers 5", "dynamic_slice_sizes={5}"),
        ("f32[1,1] dynamic-slice(m, i), dynamic_slice_sizes={1,1}", "shape.dynamic-slice", "but has 1", "dynamic-slice"),
        (f"f32[2,4] gather(m, k), {GATHER}, slice_sizes={{1,4}}", "shape.gather", "from 0 to 3 in dimension 1", "slice_sizes={1,4}"),
        (f"f32[4] scatter(x, k, x), {SCATTER}", "shape.scatter", "needs updates of f32[2], but has f32[4]", "scatter"),
        ("f32[4] reduce(m, x), dimensions={1}, to_apply=sum", "shape.reduce", "needs f32[] as an initial value", "reduce"),
        ("s32[] reduce(i, i), dimensions={}, to_apply=sum", "shape.reduce", "(s32[], s32[]) to sum", "to_apply=sum"),
        ("f32[4] reduce-window(x, z), window={size=2}, to_apply=sum", "shape.reduce-window", "give f32[3]", "f32[4]"),
        ("f32[4] sort(x), dimensions={0}, to_apply=sum", "shape.sort", "to return pred[], not f32[]", "to_apply=sum"),
        ("f32[4] dot(m, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}", "shape.dot", "{3} in f32[4,3] and {4}", "rhs_contracting_dims={0}"),
        ("f32[<=4] set-dimension-size(x, z), dimensions={0}", "shape.set-dimension-size", "needs s32[]", "set-dimension-size"),
        ("f32[3] constant({1, 2})", "shape.constant", "has 2 elements, not the 3", "constant"),
        ("f32[2,2] constant({1, 2, 3, 4})", "shape.constant", "not nested as f32[2,2]", "constant"),
        ("opaque[] constant(1)", "shape.constant", "type opaque", "constant"),
        ("f32[] fusion(z, z), kind=kFoo, calls=sum", "attribute.fusion", "one of kLoop", "kind=kFoo"),
        ("s8[] constant(300)", "shape.constant", "s8 holds -128 to 127", "constant"),
        ("f32[4,3]{0,0} copy(m)", "shape.layout", "each dimension once", "f32[4,3]{0,0}"),
        ("f32[4] copy(x), sharding={devices=[2,1]0,1}", "shape.sharding", "f32[4]", "sharding={devices=[2,1]0,1}"),
    ],
)  # fmt: skip
def test_a_fault_has_a_code_the_values_and_a_caret(line, code, words, part):
    (found,) = errors(f"r = {line}")
    assert (found.code, found.instruction, found.line) == (code, "r", 14)
    assert words in found.message
    assert underlined(found) == part


@pytest.mark.parametrize(
    "line",
    [
        "f32[4] clamp(z, x, z)",
        "f32[4] clamp(z, x, x)",
        "f32[4] select(q, x, x)",
        "f32[<=4] add(x, x)",
        "f32[4] add(x, d)",
        "bf16[] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
        "f32[] reduce(h, z), dimensions={0}, to_apply=sum",
        'f32[7] custom-call(x, i), custom_call_target="anything"',
        "f32[4] abs(x), an_attribute_of_the_future={1}",
    ],
)
def test_what_xla_allows_is_no_error(line):
    helpers = "q = pred[] parameter(6)", "d = f32[<=4] parameter(7)", "h = bf16[4] parameter(8)"
    assert errors(*helpers, f"r = {line}") == []


def test_every_fault_is_reported_and_none_spreads():
    lines = (
        "a = f32[5] negate(x)",
        "b = f32[5] abs(a)",
        "c = f32[] abs(gone)",
        "d = f32[5] negate(x)",
    )
    found = errors(*lines, "e = f32[] abs(c)", before="")
    assert [(finding.instruction, finding.code) for finding in found] == [
        ("a", "shape.negate"),
        ("c", "structure.operand"),
        ("d", "shape.negate"),
    ]


def test_a_real_transform_needs_its_own_length():
    (found,) = errors("r = c64[5] fft(x), fft_type=RFFT, fft_length={8}")
    assert "ends in the dimensions [8], but has f32[4]" in found.message


def test_the_operands_are_spelt_out():
    (found,) = errors("r = f32[7] concatenate(x, x), dimensions={0}")
    assert str(found).endswith("\n    x is f32[4]")


def test_omitted_shapes_are_inferred():
    assert (
        errors("a = add(x, x)", "b = concatenate(a, x), dimensions={0}", "c = f32[8] abs(b)") == []
    )
    (found,) = errors("a = add(x, x)", "c = f32[8] abs(a)")
    assert found.instruction == "e/c"
    (found,) = errors("a = reshape(x)")
    assert "has no declared shape" in found.message


def test_bf16_and_f32_mix_only_in_a_module_with_tiles():
    assert len(errors("h = bf16[4] convert(x)", "r = f32[4] add(x, h)")) == 1
    assert errors("h = bf16[4]{0:T(256)} convert(x)", "r = f32[4] add(x, h)") == []


def test_computations_that_call_each_other():
    calls = "a { u = f32[] parameter(0) ROOT v = f32[] call(u), to_apply=b }\n"
    calls += "b { u = f32[] parameter(0) ROOT w = f32[] call(u), to_apply=a }\n"
    (found,) = errors("r = f32[] call(z), to_apply=a", before=calls)
    assert found.code == "structure.cycle"


def test_an_old_spelling_is_a_note():
    found = hl.check(entry("x = f32[4] parameter(0)", "r = pred[4] less-than(x, x)"))
    assert [(finding.severity, finding.code, finding.instruction) for finding in found] == [
        ("note", "old.comparison-opcode", "r")
    ]


def test_what_loading_found_is_included_once():
    module = hl.load(entry("x = f32[4] parameter(0)", "y = f32[4] abs(x", "r = f32[4] abs(gone)"))
    assert sorted(finding.code for finding in hl.check(module)) == sorted(
        x.code for x in module.findings
    )


def test_checking_imports_nothing_heavy():
    heavy = {"jax", "jaxlib", "scipy", "pandas", "plotly", "ipywidgets", "anywidget", "IPython"}
    code = f"""import sys, hlo_lab as hl
repr(hl.check({entry(*GIVEN, "r = f32[4] erf(x)")!r}))
print(sorted({heavy} & set(sys.modules)))"""
    assert python(code) == "[]"
