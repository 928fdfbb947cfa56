"""Each instruction's one line of the user's code."""

import time

import pytest

import hlo_lab as hl
from hlo_lab.ir.frames import is_backward_name
from hlo_lab.ir.libraries import is_library
from tests.support import entry, shared


@pytest.mark.parametrize(
    "file",
    [
        "/usr/local/lib/python3.12/dist-packages/optax/_src/update.py",
        "/opt/flax/flax/linen/linear.py",
        "//third_party/py/jax/experimental/sparse/bcoo.py",
        "third_party/py/flax/anything.py",
        "/b/train.runfiles/pypi_keras/site-packages/keras/src/ops.py",
        "/b/train.runfiles/org_tensorflow/tensorflow/python/framework/ops.py",
        r"C:\Users\a\venv\Lib\site-packages\torch\nn\functional.py",
        r"C:\Python311\Lib\functools.py",
        "/home/a/pytorch/torch/nn/modules/linear.py",
        "/usr/lib/python3.11/contextlib.py",
        "<frozen runpy>",
        "/home/a/.venv/bin/pytest",
        "/tmp/__autograph_generated_filek3j.py",
        "<eval_with_key>.12",
        "forward@linear.py",
        hl.load.__code__.co_filename,
    ],
)
def test_a_librarys_file(file):
    assert is_library(file)


@pytest.mark.parametrize(
    "file",
    [
        "/home/a/jax/model.py",
        "/home/a/torch/train.py",
        "/home/a/torch/utils/data.py",
        "/home/a/keras/layers.py",
        "/home/a/my_jax/_src/net.py",
        "/home/a/repo/lib/python/net.py",
        "/home/a/hlo_lab/experiment.py",
        "//third_party/py/maxtext/layers.py",
        r"C:\Users\a\project\Lib\net.py",
        "/tmp/ipykernel_12/34.py",
        "/tmp/ipython-input-5.py",
        "<ipython-input-5-3c>",
        "<stdin>",
        "forward@mobilenet.py",
    ],
)
def test_a_users_file(file):
    assert not is_library(file)


def at(line, name="op", file="net.py"):
    return f', metadata={{op_name="{name}" source_file="{file}" source_line={line}}}'


def lines(module):
    return {x.name: x.source and x.source.line for x in module.instructions}


def test_torch_names_its_own_file_and_has_the_users_in_the_stack():
    dots = [
        x
        for x in hl.load(shared("frameworks/torch/mlp_frames.pb")).instructions
        if x.opcode == "dot"
    ]
    assert [x.source for x in dots] == [("/home/user/pr/misc.py", 29)] * 2
    assert dots[0].stack[0].file.endswith("linear.py")
    assert [frame.line for frame in dots[0].stack[-3:]] == [29, 10, 30]


def test_a_file_with_no_line_of_the_users_shows_scopes():
    for module in hl.scan(shared("frameworks/tf/keras_dump")).modules:
        assert not any(x.source for x in module.instructions)
        costs = hl.cost(module)
        shown = [costs, costs.to_frame().to_csv(), hl.check(module), module.to_frame().to_csv()]
        assert "ops.py" not in "".join(map(str, shown))
        assert "MatMul" in str(costs)


FUSED = f"""fused {{
  a = f32[8,8] parameter(0)
  product = f32[8,8] dot(a, a), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}{at(3, "transpose(jvp(f))/dot")}
  ROOT sum = f32[8,8] add(product, a){at(4)}
}}
wrapped {{
  b = f32[8,8] parameter(0)
  view = f32[8,8] bitcast(b){at(6)}
  ROOT power = f32[8,8] exponential(view){at(7)}
}}
"""
OPTIMISED = entry(
    "x = f32[8,8] parameter(0)",
    "first = f32[8,8] copy(x)",
    f"fusion = f32[8,8] fusion(first), kind=kOutput, calls=fused{at(4)}",
    "second = f32[8,8] copy(fusion)",
    'library = f32[8,8] custom-call(second), custom_call_target="gemm"',
    "ROOT bare = f32[8,8] fusion(library), kind=kLoop, calls=wrapped",
    before=FUSED,
)


def test_a_fusion_has_the_line_of_its_work_and_a_copy_its_neighbours():
    module = hl.load(OPTIMISED)
    found = {x.name: x.source and x.source.line for x in module.entry.instructions}
    assert found == {"x": None, "first": 3, "fusion": 3, "second": 3, "library": 6, "bare": 7}
    assert module.ir.is_backward(*module.ir.find("fusion"))
    assert not module.ir.is_backward(*module.ir.find("bare"))


def test_a_librarys_op_does_not_take_the_line_of_the_users_op_beside_it():
    module = hl.load(
        OPTIMISED.replace('"net.py" source_line=3', '"/site-packages/l.py" source_line=3')
    )
    assert module["product"].source is module["fusion"].source is None
    assert module.ir.where(*module.ir.find("fusion")) == "transpose(jvp(f))/dot"


def test_a_long_chain_of_calls_hands_its_line_down():
    callees = "f0 { ROOT p0 = f32[] parameter(0) }\n" + "".join(
        f"f{n} {{ p{n} = f32[] parameter(0)\n ROOT c{n} = f32[] call(p{n}), to_apply=f{n - 1} }}\n"
        for n in range(1, 1500)
    )
    call = f"ROOT y = f32[] call(x), to_apply=f1499{at(5)}"
    assert hl.load(entry("x = f32[] parameter(0)", call, before=callees))["p0"].source.line == 5


def test_the_installed_package_of_the_jitted_function_is_the_users():
    tables = """
FileNames
1 "/env/site-packages/mine/train.py"
2 "/env/site-packages/other/layers.py"
FunctionNames
1 "Trainer.step"
2 "dense"
FileLocations
1 {file_name_id=1 function_name_id=1 line=7}
2 {file_name_id=2 function_name_id=2 line=9}
StackFrames
1 {file_location_id=1 parent_frame_id=1}
2 {file_location_id=2 parent_frame_id=2}
"""
    text = entry("ROOT x = f32[] constant(1), metadata={stack_frame_id=2}", before=tables)
    assert lines(hl.load(text.replace("HloModule m", "HloModule jit_step"))) == {"x": 7}
    assert lines(hl.load(text)) == {"x": None}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("jit(f)/transpose(jvp(net))/mul", True),
        ("jit(f)/vmap(transpose(vmap(jvp())))/mul", True),
        ("gradient_tape/dense/MatMul", True),
        ("while/gradients/Sin_grad/mul", True),
        ("aten__threshold_backward", True),
        ("backward/model/aten__mm", True),
        ("jit(f)/jvp(net)/transpose", False),
        ("jit(transpose)/mul", False),
        ("jit(f)/gradients/mul", False),
        ("jit(f)/backward/dot_general", False),
        ("bidirectional/backward_lstm/MatMul", False),
    ],
)
def test_the_backward_pass(name, expected):
    assert is_backward_name(name) == expected


def test_a_jax_dump_names_its_inputs():
    text = entry(
        """w = f32[] parameter(0), metadata={op_name="params[\\'w\\']"}""",
        'ROOT x = f32[] parameter(1), metadata={op_name="jit(f)/add"}',
    )
    assert hl.load(text.replace("Module m", "Module jit_f")).ir.input_paths == ("params['w']", None)
    assert hl.load(text).ir.input_paths == (None, None)


def test_a_finding_in_a_file_keeps_its_place_and_adds_the_python_line():
    wrong = f"ROOT y = f32[3] negate(x){at(8, 'gradient_tape/Neg')}"
    found = hl.check(entry("x = f32[2] parameter(0)", wrong))
    assert str(found[0]).startswith("<text>:4: error[shape.negate]")
    assert str(found[0]).endswith("at net.py:8")
    assert "y belongs to the backward pass" in found[0].message
    assert found.to_frame().source[0] == "net.py:8"
    scoped = hl.check(
        entry("x = f32[2] parameter(0)", wrong.replace("net.py", "/site-packages/l.py"))
    )
    assert str(scoped[0]).endswith("in gradient_tape/Neg")


@pytest.mark.acceptance
def test_the_lines_of_a_large_module_take_linear_time():
    ops = (f"v{n + 1} = f32[2] copy(v{n})" + ("" if n % 50 else at(n + 1)) for n in range(100_000))
    first = ("x = f32[8,8] parameter(1)", "f = f32[8,8] fusion(x), kind=kLoop, calls=fused")
    module = hl.load(entry(*first, "v0 = f32[2] parameter(0)", *ops, before=FUSED))
    start = time.process_time()
    assert lines(module)["v99999"] == 99_951
    assert time.process_time() - start < 5


def test_a_weights_gradient_that_lost_its_metadata_has_the_line_of_its_product():
    module = hl.load(
        entry(
            "x = f32[2,3] parameter(0)",
            "w = f32[3,5] parameter(1)",
            f"y = f32[2,5] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}{at(2)}",
            f"dy = f32[2,5] negate(y){at(3, 'transpose(jvp())/neg;neg')}",
            "dw = f32[3,5] dot(x, dy), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
            f"ROOT new = f32[3,5] subtract(w, dw){at(9)}",
        )
    )
    assert module["dw"].source.line == 2
    assert module.ir.is_backward(*module.ir.find("dw"))


def test_an_op_in_a_fusion_keeps_its_line_and_its_pass():
    at = 'metadata={{op_name="{}" source_file="model.py" source_line={}}}'.format
    module = hl.load(f"""
    fused {{
      a = f32[4] parameter(0)
      slow = f32[4] log(a), {at("transpose(jvp(f))/log", 1)}
      ROOT quick = f32[4] negate(slow), {at("jvp(f)/neg", 2)}
    }}
    ENTRY main {{
      x = f32[4] parameter(0)
      ROOT both = f32[4] fusion(x), kind=kLoop, calls=fused, {at("jvp(f)/neg", 2)}
    }}""").ir
    origin = module.origins.of(*module.find("quick"), [module.find("both")])
    assert (module.origins.of(*module.find("both")).source.line, origin.source.line) == (1, 2)
    assert not origin.is_backward
