"""What a compiler leaves in a module, on XLA's CPU."""

import jax
import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.ops.table import definition_of
from hlo_lab.syntax.printer import to_text
from hlo_lab.transforms.despecializer.pipeline import adapt
from support import SUM, entry
from support.agreement import agreed, assert_close
from support.jax_programs import PROGRAMS
from support.op_examples import EXAMPLES, OURS, SHAPES, assert_gives, inputs_of
from support.recordings.replay import FOLDER, loaded, unlisted

SLOW = pytest.mark.acceptance
X = "x = f32[4] parameter(0)"
TWICE = "twice {\n a = f32[4] parameter(0)\n ROOT b = f32[4] add(a, a)\n}\n"
ROWS_BY_COLUMNS = (
    '"dot_dimension_numbers":{"lhs_contracting_dimensions":[1],"rhs_contracting_dimensions":[0]}'
)
RECORDS = {
    f"{file}-{name}": record
    for file in ("for_h100", "old_lapack")
    for name, record in loaded(FOLDER / f"{file}.json.xz").items()
}


def some(cases, every):
    """The others are left to the acceptance tests."""
    return [pytest.param(x, marks=SLOW if n % every else ()) for n, x in enumerate(cases)]


@pytest.mark.parametrize("name", some(RECORDS, 8))
def test_a_module_for_a_gpu_or_an_old_jaxlib_gives_what_was_recorded(name):
    record = RECORDS[name]
    found = hl.run(
        record["module"], [unlisted(value).tolist() for value in record["inputs"]]
    ).outputs
    for a, b in zip(found, map(unlisted, record["outputs"]), strict=True):
        if "schur_complex" in name:  # Each vector has a free phase, which LAPACK's build decides.
            a, b = np.abs(a), np.abs(b)
        assert_close([a], [b.astype(a.dtype)], 2e-4 if a.dtype.itemsize > 2 else 2e-2)


@pytest.mark.parametrize("name", some(PROGRAMS, 7))
def test_a_program_compiled_for_cpu_gives_what_jax_does(name):
    inputs = list(np.random.default_rng(0).normal(0, 0.5, (2, 8, 8)).astype(np.float32))
    compiled = jax.jit(PROGRAMS[name], keep_unused=True).lower(*inputs).compile()
    run = hl.run(compiled, inputs)
    assert_close(run.outputs, [np.asarray(leaf) for leaf in jax.tree.leaves(compiled(*inputs))])
    assert any("A fusion became a call" in note for note in run.notes)


def is_adapted(example):
    module = hl.load(example.module_text()).ir
    adapted = adapt(module, "cpu")
    is_late = any(definition_of(x).__name__ == "AsyncUpdate" for x in module.instructions)
    return example.not_on_xla and adapted.notes and not is_late


@pytest.mark.parametrize("example", [x for x in EXAMPLES if is_adapted(x.values[0])])
def test_an_example_that_xla_takes_only_once_adapted(example):
    assert_gives(hl.run(example.module_text(), inputs_of(example)).outputs, example.gives)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f32[2,3,4]{0,2,1}", "f32[4,6]{0,1}"),
        ("f32[1,1]{0,1}", "f32[]"),
        ("f32[0,3]{0,1}", "f32[3,0]"),
        ("s32[3,5]{1,0:T(2,2)}", "s32[24]{0}"),
        ("s32[24]{0}", "s32[3,5]{1,0:T(2,2)}"),
        ("bf16[2,9,130]{2,1,0:T(8,128)(2,1)}", "bf16[130,9,2]{0,1,2:T(8,128)(2,1)S(1)}"),
        ("f32[3,4,5]{2,1,0:T(*,2,4)}", "f32[12,5]{1,0:T(2,4)}"),
        ("f32[1]{0:T(128)}", "f32[]{:T(128)}"),
        ("f32[2,3]{0,1}", "u8[3,8]"),
        ("u8[3,8]{0,1}", "s32[6]"),
        ("c64[2,3]{0,1}", "f32[3,4]"),
        ("f64[2,3]{0,1}", "c128[3]"),
        ("pred[2,4]{0,1}", "u32[2]"),
    ],
)
def test_a_bitcast_goes_by_its_layouts(before, after):
    run = agreed(entry(f"x = {before} parameter(0)", f"ROOT y = {after} bitcast(x)"), tolerance=0)
    assert any(note.startswith("Adapted y. A bitcast became") for note in run.notes)


def test_a_tpu_mixes_precisions():
    tiled = "[8,128]{1,0:T(8,128)}"
    text = entry(
        f"x = bf16{tiled} parameter(0)",
        f"y = f32{tiled} parameter(1)",
        f"sum = bf16{tiled} add(x, y)",
        f"wide = f32{tiled} negate(sum)",
        "zero = bf16[]{:T(256)} constant(0)",
        "rows = bf16[8] reduce(wide, zero), dimensions={1}, to_apply=sum",
        f"ROOT both = (bf16[8], bf16{tiled}) tuple(rows, sum)",
        before=SUM,
    )
    assert any("mixed bf16 and f32" in note for note in agreed(text, tolerance=2e-2).notes)


def test_bytes_that_a_tpu_fetches_apart_are_joined():
    matrix, tiles = "bf16[16,128]{1,0:T(8,128)(2,1)}", "{0:T(1024)(128)(4,1)}"
    whole, half = f"s8[4096]{tiles}", f"s8[2048]{tiles}"
    lines = [f"x = {matrix} parameter(0)", f"bytes = {whole} bitcast(x)"]
    for n in (0, 2048):
        lines += [
            f"a{n} = (({whole}), {half}, s32[]) slice-start(bytes), slice={{[{n}:{n + 2048}]}}",
            f"b{n} = {half} slice-done(a{n})",
        ]
    joined = f'ROOT y = {matrix} custom-call(b0, b2048), custom_call_target="ConcatBitcast"'
    run = hl.run(entry(*lines, joined))
    assert_close(run.outputs, run.inputs, 0)


@pytest.mark.parametrize(
    ("opcode", "attributes"),
    [
        ("async", 'calls=twice, async_execution_thread="host"'),
        ("fusion", 'kind=kLoop, calls=twice, backend_config={"operation_queue_id":"1"}'),
        ("custom-call", 'custom_call_target="MoveToHost"'),
    ],
)
def test_async_starts_and_dones(opcode, attributes):
    state = "((f32[4]), f32[4], s32[])"
    lines = f"s = {state} {opcode}-start(x), {attributes}", f"t = {state} {opcode}-update(s)"
    agreed(entry(X, *lines, f"ROOT y = f32[4] {opcode}-done(t)", before=TWICE))


def call(target, result, *operands, more=""):
    lines = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(operands)]
    names = ", ".join(f"p{n}" for n in range(len(operands)))
    return entry(
        *lines, f'ROOT r = {result} custom-call({names}), custom_call_target="{target}"{more}'
    )


def gemm(config):
    return f", backend_config={{{ROWS_BY_COLUMNS},{config}}}"


@pytest.mark.parametrize(
    ("result", "addends", "config"),
    [
        ("f32[2,4]", ["f32[2,4]"], '"alpha_real":0.5,"beta":-2'),
        ("f32[2,4]{0,1}", ["f32[2]"], '"epilogue":"BIAS_SILU"'),
        (
            "(f32[2,4], f32[2,4], s8[8])",
            ["f32[2,4]", "f32[4]"],
            '"beta":1,"epilogue":"BIAS_GELU_AUX"',
        ),
    ],
)
def test_a_product_with_an_epilogue(result, addends, config):
    agreed(call("__cublas$lt$matmul", result, "f32[2,3]", "f32[3,4]", *addends, more=gemm(config)))


@pytest.mark.parametrize("seed", some(range(24), 12))
def test_convolutions_and_their_gradients(seed):
    random = np.random.default_rng(seed)
    groups, stride, dilation, spread = random.integers(1, [4, 4, 3, 3]).tolist()
    low, high = random.integers(-1, 4, 2).tolist()
    count = (8 * spread + low + high - 2 * dilation) // stride + 1
    x, kernel, y = (
        f"f32[9,2,{2 * groups}]",
        f"f32[2,3,{3 * groups}]",
        f"f32[{3 * groups},2,{count}]",
    )
    more = (
        f", window={{size=3 stride={stride} pad={low}_{high} lhs_dilate={spread} "
        f"rhs_dilate={dilation} rhs_reversal={1 - seed % 2}}}, dim_labels=0bf_i0o->fb0, "
        f'feature_group_count={groups}, backend_config={{"conv_result_scale":2,'
        f'"side_input_scale":3,"activation_mode":"{["kElu", "kRelu6", "kTanh"][seed % 3]}"}}'
    )
    for name, result, *operands in (
        ("BiasActivationForward", y, x, kernel, f"f32[{3 * groups}]", y),
        ("BackwardInput", x, y, kernel),
        ("BackwardFilter", kernel, x, y),
    ):
        agreed(call(f"__cudnn$conv{name}", f"({result}, u8[0])", *operands, more=more))


@pytest.mark.parametrize("is_descending", ["false", "true"])
def test_a_radix_sort_ties_the_zeros(is_descending):
    more = f", backend_config={{descending = {is_descending}}}"
    text = call(
        "xla.gpu.ext.cub_sort_pairs", "(f32[8], s32[8], u8[4])", "f32[8]", "s32[8]", more=more
    )
    agreed(text, [[0.0, -0.0, 2, -np.inf, 2, np.nan, -1, 0], list(range(8))])


@pytest.mark.parametrize(
    ("operands", "result", "dimensions"),
    [
        (
            "f32[2,6,3] f32[4,3,5] s32[2,4]",
            "f32[2,6,5]",
            "{2} {1} lhs_ragged_dims={1}, rhs_group_dims={0}",
        ),
        ("f32[3,2,6] f32[2,6,5] s32[2,4]", "f32[4,3,5]", "{1,2} {0,1} lhs_ragged_dims={2}"),
    ],
)
def test_a_ragged_product(operands, result, dimensions):
    left, right, rest = dimensions.split(" ", 2)
    lines = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(operands.split())]
    attributes = f"lhs_contracting_dims={left}, rhs_contracting_dims={right}, {rest}"
    text = entry(*lines, f"ROOT r = {result} ragged-dot(p0, p1, p2), {attributes}")
    x, y, _ = hl.run(text, on="reference").inputs
    agreed(text, [x, y, [[2, 0, 1, 2], [1, 3, 1, 1]]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (call("__cublas$gemm", "f32[2,2]", "f32[2,2]"), r"cannot give f32\[2,2\] from f32\[2,2\]"),
        (
            call("__cublas$gemm", "f32[3,3]", *["f32[2,2]"] * 2, more=gemm('"beta":0')),
            r"gives f32\[2,2\]",
        ),
        (call("__cublas$gemm", *["f32[2,2]"] * 3, more=gemm('"epilogue":"DGELU"')), "DGELU"),
        (call("lapack_spotrf", "(f32[2,2], s32[])", "s32[]", "f32[2,2]"), "not constants"),
        (
            entry(
                X,
                "r = ((f32[4]), (), s32[]) call-start(x), to_apply=twice",
                "y = f32[4] call-done(r)",
                before=TWICE,
            ),
            "late",
        ),
    ],
)
def test_a_call_with_no_portable_form_says_why(text, message):
    with pytest.raises(hl.BackendError, match=rf"run\.portable.*{message}") as caught:
        hl.run(text)
    assert caught.value.instruction == "r"


def test_a_platform_keeps_the_calls_that_jax_makes_for_it():
    module = hl.load(call("cusolver_geqrf_ffi", "(f32[2,2], f32[2])", "f32[2,2]")).ir
    assert adapt(module, "cuda").module == module
    assert "lapack_sgeqrf_ffi" in to_text(adapt(module, "cpu").module)


def test_a_name_that_is_also_a_type():
    text = entry("s1 = f32[2] parameter(0)", "ROOT f32 = f32[2] negate(s1)")
    assert hl.run(text, [[1, 2]]).outputs[0].tolist() == [-1, -2]


@pytest.mark.parametrize("target", some(OURS, 9))
def test_any_operands_are_adapted_or_refused(target):
    random = np.random.default_rng(len(target))
    for _ in range(300):
        leaves = ", ".join(random.choice(SHAPES, random.integers(1, 6)))
        result = f"({leaves})" if ", " in leaves else leaves
        module = hl.load(call(target, result, *random.choice(SHAPES, random.integers(0, 5)))).ir
        adapted = adapt(module, "cpu")
        assert not (adapted.refusals and adapted.notes)
