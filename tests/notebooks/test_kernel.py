"""The magic and interrupts, in a real kernel."""

import time

import pytest
from jupyter_client.manager import start_new_kernel

from support import ENDLESS, NEGATE


@pytest.fixture(scope="module")
def kernel():
    manager, client = start_new_kernel()
    client.execute_interactive("import hlo_lab as hl")
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def cell(kernel):
    """Runs a cell, and returns the content of its outputs by message type."""

    def execute(code):
        outputs = {}
        kernel[1].execute_interactive(
            code,
            timeout=120,
            stop_on_error=False,
            output_hook=lambda message: outputs.update({message["msg_type"]: message["content"]}),
        )
        return outputs

    return execute


def text_of(outputs):
    return outputs["execute_result"]["data"]["text/plain"]


def test_the_magic_binds_draws_and_runs(cell):
    cell("xs = [[1, 2]]")
    outputs = cell(f"%%hlo m --run --on cpu --inputs xs\n{NEGATE}")
    assert "negate" in outputs["display_data"]["data"]["image/svg+xml"]
    assert "[-1. -2.]" in text_of(outputs)
    assert text_of(cell('m["y"].line')) == "5"


def test_the_magic_alone_only_draws(cell):
    outputs = cell(f"%%hlo\n{NEGATE}")
    assert "display_data" in outputs
    assert "execute_result" not in outputs


def test_the_magic_takes_expressions(cell):
    cell("tuned = hl.Xla(disable_passes=['algsimp'])")
    outputs = cell(
        """%%hlo --run --on tuned --constants "{'c': [4, 5]}"\nc = s32[2] constant({...})"""
    )
    assert "[4 5]" in text_of(outputs)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("%%hlo m\n" + NEGATE.replace("negate(x)", "negate(x"), "cell:5: error[syntax"),
        (
            "%%hlo m --run\n" + NEGATE.replace("y = f32[2]", "y = f32[3]"),
            "cell:5: error[shape.negate]",
        ),
        ("%%hlo m\n\n\n" + NEGATE.replace("(0)", "(zero)"), "cell:6: error[syntax"),
        ("%%hlo m --run --inputs undefined\n" + NEGATE, "name 'undefined' is not defined"),
        ("%%hlo m --run --on npu\n" + NEGATE, "no backend named 'npu'"),
        ("%%hlo m --inputs xs\n" + NEGATE, "--inputs needs --run"),
        ("%%hlo m --walk\n" + NEGATE, "unrecognized arguments: --walk"),
        ("%%hlo 2m\n" + NEGATE, "cannot be the name of a variable"),
    ],
)
def test_errors_give_the_cells_line_and_no_traceback(cell, code, message):
    (shown,) = cell(code)["error"]["traceback"]
    assert message in shown


def test_interrupting_the_cell_stops_the_run(kernel, cell):
    manager, client = kernel
    cell(f"hl.run({NEGATE!r})")
    client.execute(f"hl.run({ENDLESS!r}, timeout=None)", stop_on_error=False)
    time.sleep(2)
    manager.interrupt_kernel()
    assert client.get_shell_msg(timeout=30)["content"]["ename"] == "KeyboardInterrupt"
    assert "[-1. -2.]" in text_of(cell(f"hl.run({NEGATE!r}, [[1, 2]])"))


def test_a_line_in_a_cell_is_named_by_the_cells_number(cell):
    defined = cell("def bend(x):\n    return -x\nbend")
    place = f"In[{defined['execute_result']['execution_count']}]:2"
    cell("m = hl.load(bend, args=[1.0])")
    assert text_of(cell("str(m.entry.root.source)")) == repr(place)
    assert text_of(cell("m.entry.root.source.file == bend.__code__.co_filename")) == "True"
    for shown in ("hl.graph(m).to_svg()", "str(hl.cost(m))", "hl.memory(m).buffers.to_csv()"):
        assert text_of(cell(f"{place!r} in {shown}")) == "True"
