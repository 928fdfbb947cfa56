"""The calls for products, convolutions, ranking and sizes, against plain HLO and JAX."""

import json

import jax
import numpy as np
import pytest
from jax import lax

import hlo_lab as hl
from support import entry, shared
from support.op_examples import OURS, SHAPES

DIMENSIONS = {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["0"]}
A, B = np.arange(6.0).reshape(2, 3) - 2, np.arange(6.0).reshape(3, 2) / 4


def shape_of(x, kind="f32"):
    return f"{kind}{list(np.shape(x))}".replace(" ", "")


def call(target, shape, operands, more="", kinds=()):
    kinds = [*kinds, *["f32"] * len(operands)]
    lines = [f"p{n} = {shape_of(x, kinds[n])} parameter({n})" for n, x in enumerate(operands)]
    names = ", ".join(f"p{n}" for n in range(len(operands)))
    lines.append(f'ROOT r = {shape} custom-call({names}), custom_call_target="{target}"{more}')
    inputs = [np.asarray(operand).tolist() for operand in operands]
    return hl.run(entry(*lines), inputs, on="reference").outputs


def config(**entries):
    """Quoted, as in older dumps."""
    return f", backend_config={json.dumps(json.dumps(entries))}"


@pytest.mark.parametrize(
    "stem",
    [
        "alpa_v100/module_0018.jit_matmul.7.{}optimizations.txt",
        pytest.param(
            "vllm_a100/dump_debug/module_0012.SyncTensorsGraph.147.{}optimizations.txt",
            marks=pytest.mark.acceptance,
        ),
    ],
)
def test_a_gpu_dump_gives_what_it_gave_before_it_was_optimised(stem):
    before = shared("corpus") / stem.format("before_")
    (after,) = shared("corpus").glob(stem.format("sm_*_gpu_after_"))
    assert "__cublas$gemm" in after.read_text()
    wanted = hl.run(before, on="reference", constants="random")
    found = hl.run(after, wanted.inputs, on="reference", constants="random")
    for a, b in zip(found.outputs, wanted.outputs, strict=True):
        a, b = a.astype(float), b.astype(float)
        assert np.isfinite(b).all()
        np.testing.assert_allclose(a, b, atol=0.02 * np.abs(b).max())


def test_a_gemm_config_in_camel_case():
    numbers = {"lhsContractingDimensions": ["1"], "rhsContractingDimensions": ["0"]}
    more = config(alphaReal=3, beta=0.5, dotDimensionNumbers=numbers)
    (found,) = call("__cublas$gemm", "f32[2,2]", [A, B, np.eye(2)], more)
    np.testing.assert_allclose(found, 3 * A @ B + np.eye(2) / 2)


def test_an_8_bit_result_is_scaled_and_saturates():
    more = config(alpha_real=1, dot_dimension_numbers=DIMENSIONS)
    operands = [[[1, 2]], [[1, 0], [3, 0.5]], 2, 4, 1, 16]
    shape = "(f8e4m3fn[1,2], f32[])"
    found, largest = call("__cublas$lt$matmul$f8", shape, operands, more, ["f8e4m3fn"] * 2)
    assert (found.astype(float).tolist(), largest) == ([[448, 128]], 56)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.acceptance) for n in range(4, 40))]
)
def test_convolutions_and_their_gradients(seed):
    random = np.random.default_rng(seed)
    groups, stride, dilation, spread = random.integers(1, [4, 4, 3, 3]).tolist()
    low, high = random.integers(-1, 4, 2).tolist()
    flips = seed % 2
    x, kernel = random.normal(size=(9, 2, 2 * groups)), random.normal(size=(2, 3, 3 * groups))

    def forward(x, kernel):
        options = [stride], [(low, high)], [spread], [dilation], ("HNC", "IHO", "CNH"), groups
        return lax.conv_general_dilated(x, kernel[:, :: -1 if flips else 1], *options)

    y, back = jax.vjp(forward, x, kernel)
    dy = random.normal(size=y.shape).astype("float32")
    more = (
        f", window={{size=3 stride={stride} pad={low}_{high} lhs_dilate={spread} "
        f"rhs_dilate={dilation} rhs_reversal={flips}}}, dim_labels=0bf_i0o->fb0, "
        f"feature_group_count={groups}{config(conv_result_scale=2)}"
    )
    calls = {"Forward": (x, kernel), "BackwardInput": (dy, kernel), "BackwardFilter": (x, dy)}
    for (name, operands), wanted in zip(calls.items(), (y, *back(dy)), strict=True):
        found, _ = call(f"__cudnn$conv{name}", f"({shape_of(wanted)}, u8[0])", operands, more)
        np.testing.assert_allclose(found, 2 * wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("mode", "function"),
    [("2", jax.nn.relu), ("kElu", jax.nn.elu), ("kTanh", np.tanh), (1, jax.nn.sigmoid)],
)
def test_an_activation_by_name_or_number(mode, function):
    x = np.array([[[-2.0, 3]]])
    more = f", window={{size=1}}, dim_labels=bf0_oi0->bf0{config(activation_mode=mode)}"
    target = "__cudnn$convBiasActivationForward"
    found, _ = call(target, "(f32[1,1,2], u8[0])", [x, [[[1]]], [0.5]], more)
    np.testing.assert_allclose(found, function(x + 0.5), rtol=1e-6)


@pytest.mark.parametrize("is_descending", [False, True])
def test_a_radix_sort_is_jaxs_stable_sort(is_descending):
    keys = np.array([[0.0, -0.0, 2, -np.inf, 2, np.nan, -1, 0]] * 2, "float32")
    places = np.tile(np.arange(8), (2, 1))
    more = f", backend_config={{descending = {str(is_descending).lower()}}}"
    shape = "(f32[2,8], s32[2,8], u8[64])"
    found = call("xla.gpu.ext.cub_sort_pairs", shape, [keys, places], more, ["f32", "s32"])
    assert found[1].tolist() == jax.numpy.argsort(keys, descending=is_descending).tolist()


@pytest.mark.parametrize("rows", [0, 2, 3])
def test_padding_and_slicing_give_the_array_back(rows):
    text = entry(
        "x = f32[<=3,2] parameter(0)",
        'all = (f32[3,2], s32[], s32[]) custom-call(x), custom_call_target="PadToStatic"',
        "data = f32[3,2] get-tuple-element(all), index=0",
        "m = s32[] get-tuple-element(all), index=1",
        "n = s32[] get-tuple-element(all), index=2",
        "y = f32[3,2] negate(data)",
        'ROOT z = f32[<=3,2] custom-call(y, m, n), custom_call_target="SliceToDynamic"',
    )
    run = hl.run(text, [B[:rows].astype("float32")], on="reference")
    np.testing.assert_array_equal(run.outputs[0], -B[:rows].astype("float32"), strict=True)
    assert not run.notes


@pytest.mark.parametrize(
    ("target", "operands", "more", "message"),
    [
        ("__cublas$gemm", [A], "", "does not take 1 operand"),
        ("__cublas$gemm", [A, A], config(dot_dimension_numbers=DIMENSIONS), "of equal sizes"),
        ("__cublas$gemm", [A, B], config(dot_dimension_numbers=DIMENSIONS, beta=1), "lacks an"),
        ("__cublas$gemm", [A, B], config(dot_dimension_numbers=DIMENSIONS, beta="x"), "as beta"),
        (
            "__cublas$gemm",
            [A, B],
            config(dot_dimension_numbers=DIMENSIONS, epilogue="DGELU"),
            "DGELU",
        ),
        ("__cublas$gemm", [B, A], config(dot_dimension_numbers=DIMENSIONS), r"gives f32\[3,3\]"),
        ("__cudnn$convForward", [A, B], ", dim_labels=bf?_io?->bf?", "packed into vectors"),
        ("lapack_spotrf_ffi", [A], "", r"does not take f32\[2,3\]"),
        ("lapack_sorgqr_ffi", [A, [1, 2]], "", "does not take"),
    ],
)
def test_a_call_that_cannot_be_computed_says_why(target, operands, more, message):
    with pytest.raises(hl.BackendError, match=rf"run\.(invalid|unsupported).*{message}"):
        call(target, "f32[2,2]", operands, more)


@pytest.mark.acceptance
@pytest.mark.parametrize("target", OURS)
def test_any_operands_pass_the_check_and_fail_clearly(target):
    random = np.random.default_rng(len(target))
    for _ in range(400):
        shapes = random.choice(SHAPES, random.integers(0, 5))
        leaves = ", ".join(random.choice(SHAPES, random.integers(1, 4)))
        lines = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(shapes)]
        names = ", ".join(f"p{n}" for n in range(len(shapes)))
        result = f"({leaves})" if ", " in leaves else leaves
        text = entry(
            *lines, f'ROOT r = {result} custom-call({names}), custom_call_target="{target}"'
        )
        assert not [finding for finding in hl.check(text) if finding.severity == "error"], text
        try:
            hl.run(text, on="reference")
        except hl.BackendError as error:
            assert "run.kernel" not in str(error), text  # noqa: PT017
