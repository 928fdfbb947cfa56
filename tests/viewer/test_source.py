"""The source pane's data, its margins, what a saved page may hold, and paths in the viewer."""

import json
import runpy

import jax
import numpy as np
import pandas as pd
import pytest

import hlo_lab as hl
from hlo_lab.cli import main
from hlo_lab.report.tables import with_origin
from hlo_lab.viewer.explorer.python_text import highlighted
from support.sourced import DOT, DUMP, EXP, LOOP, NEGATE, SECRET, decoded, write_sources

PROGRAM = f"""import jax, jax.numpy as jnp
KEY = "{SECRET}"
def step(params, x):
    hidden_layer = jax.nn.relu(x @ params["w"])
    other = jax.nn.relu(hidden_layer - 1)
    return {{"loss": other.sum(), "hidden": hidden_layer}}
def main():
    password = "{SECRET}"
    return lambda x: x * 2
"""
ARGS = {"w": np.ones((3, 3), "f4")}, np.ones((2, 3), "f4")


@pytest.fixture
def dump(tmp_path):
    return hl.load(DUMP, source_root=write_sources(tmp_path))


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("user") / "program.py"
    path.write_text(PROGRAM)
    return runpy.run_path(str(path))


@pytest.fixture(scope="module")
def live(program):
    return hl.load(program["step"], args=ARGS)


def keys(explorer):
    """The key of each line that has instructions, by its file's name and its number."""
    rows = [(file["name"], row) for file in explorer._source["files"] for row in file["rows"]]
    return {(name, row["number"]): row["key"] for name, row in rows if row.get("key") is not None}


def steps(explorer):
    return {line: explorer._source["lines"][key]["steps"] for line, key in keys(explorer).items()}


def margin(module, overlay):
    explorer = hl.explore(module, overlay=overlay)
    cells, lines = explorer._shown["margins"][explorer.overlay], keys(explorer) | {None: "none"}
    return {line: cells[str(key)].text for line, key in lines.items() if str(key) in cells}


def column(name, **values):
    frame = pd.DataFrame({"instruction": list(values), name: list(values.values())})
    return with_origin(frame).set_index("instruction")[name]


def stored(explorer):
    """All that a notebook keeps of an explorer."""
    return decoded(json.dumps(explorer.get_state()) + str(explorer._still("copy")))


def test_it_is_open_by_default_only_with_the_users_program(live, dump, tmp_path):
    usual = ("text", "details", "findings")
    assert hl.explore(DUMP).panes == hl.explore(live, panes=usual).panes == usual
    for explorer in map(hl.explore, (live, dump, hl.trace(live))):
        assert explorer.panes == ("source", *usual)
    assert "A long comment" in stored(hl.explore(DUMP, source_root=tmp_path))
    assert hl.graph(live).widget.panes == ()


def test_a_line_has_its_instructions_with_the_work_first(dump):
    explorer = hl.explore(dump)
    found, held, key = steps(explorer), explorer._shown["view"]["held"], keys(explorer)
    assert found[NEGATE] == ["negated", "again"]
    assert (found[EXP], found[DOT][:2], found[LOOP][:2]) == (
        ["raised"],
        ["product", "layer"],
        ["loop", "root"],
    )
    assert held["layer"] == {"at": key[DOT], "holds": [key[EXP]]}


def test_a_fusion_has_one_line_everywhere(dump):
    explorer = hl.explore(dump)
    session = explorer._session
    details = session.look_up({"details": "layer"})
    assert dict(details["facts"])["Python"] == "/job/model.py:9"
    assert dict(details["facts"])["also fuses"] == "model.py:10"
    assert session.look_up({"code": details["at"]}) == "h = x @ w"
    assert session.look_up({"page": 0})[details["row"]]["aside"] == "model.py:9"
    assert "layer" in [hit[0] for hit in session.look_up({"search": "model.py:9"})["hits"]]
    assert ">model.py:9<" in explorer.to_svg()
    assert ">model.py:10<" not in explorer.to_svg()


def test_a_shared_helper_belongs_to_each_line_that_calls_it(live):
    explorer = hl.explore(live)
    found, key = steps(explorer), keys(explorer)
    (maximum,) = (x.name for x in live.instructions if x.opcode == "maximum")
    assert all(maximum in found["program.py", line] for line in (4, 5))
    first, second = (x.name for x in live.entry.instructions if x.opcode == "call")
    held = explorer._shown["view"]["held"]
    assert held[first] == {"at": key["program.py", 4], "holds": []}
    assert held[second] == {"at": key["program.py", 5], "holds": []}


def test_margins_count_nothing_twice(dump):
    added = pd.Series({"product": 8, "raised": 4, "negated": 1, "again": 2, "root": 30, "w": 5})
    assert margin(dump, added) == {DOT: "8", EXP: "4", NEGATE: "3", LOOP: "30", None: "5"}
    spans = column("total_seconds", layer=5.0, raised=2.0, loop=9.0, root=7.0)
    assert margin(dump, spans) == {DOT: "3 s", EXP: "2 s", LOOP: "9 s"}
    greatest = column("max", negated=-1.0, again=7.0, loop=2.0, root=2.0)
    assert margin(dump, greatest) == {NEGATE: "7", LOOP: "2"}
    assert margin(dump, "bytes") == {DOT: "64 B", NEGATE: "128 B", LOOP: "65 B", None: "128 B"}
    kinds = pd.Series({"negated": "cheap", "again": "cheap", "product": "dear"})
    assert margin(dump, kinds) == {DOT: "dear", NEGATE: "2 cheap"}


def test_the_margin_of_flops_is_the_programs_own(live):
    flops = hl.cost(live).to_frame().set_index("instruction")["flops"]
    cells = margin(live, flops[flops.index.str.startswith("dot")])
    assert cells == {("program.py", 4): f"{2 * 2 * 3 * 3} FLOP"}


def test_an_open_pane_saves_the_functions_and_no_more(dump, live, program, tmp_path):
    doubling = hl.load(program["main"](), args=(1.0,))
    for module, code in ((dump, "A long comment"), (live, "hidden_layer"), (doubling, "lambda")):
        explorer = hl.explore(module)
        explorer._session.look_up({"gap": [0, 1, 99]})
        page = explorer.save(tmp_path / "page.html").read_text()
        static = hl.explore(module, static=True)._repr_mimebundle_()["text/html"]
        for saved in (decoded(page), decoded(static), stored(explorer)):
            assert code in saved
            assert SECRET not in saved


def test_a_closed_pane_saves_no_source(live, tmp_path):
    closed = hl.explore(live, selected=live.entry.instructions[2].name)
    closed.panes = ["text", "details", "findings"]
    stepper = hl.trace(live).stepper()
    stepper._explorer.panes, stepper.step = ["details"], 3
    saved = [stored(closed), stored(hl.graph(live).widget), stored(stepper._explorer)]
    saved += [str(stepper._controls.get_state()), str(stepper._copy_bundle())]
    saved += [x.save(tmp_path / "page.html").read_text() for x in (closed, hl.cost(live))]
    product = next(x.name for x in live.instructions if x.opcode == "dot")
    saved.append(hl.explain(live, product).save(tmp_path / "page.html").read_text())
    for text in map(decoded, saved):
        assert "hidden_layer" not in text
        assert SECRET not in text
    closed.panes = ["source"]
    assert "hidden_layer" in stored(closed)


def test_a_kernel_fills_a_gap(dump):
    explorer = hl.explore(dump)
    (file,) = (file for file in explorer._source["files"] if file["name"] == "model.py")
    assert file["rows"][0] == {"number": 1, "last": 6, "owner": "Layer"}
    rows = explorer._session.look_up({"gap": [file["key"], 1, 6]})
    assert [row["number"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert SECRET in str(rows[0])


def test_with_no_text_it_lists_the_lines_and_says_how_to_get_it(tmp_path):
    explorer = hl.explore(DUMP.replace("/job", str(write_sources(tmp_path))), panes=["source"])
    assert keys(explorer).keys() == {DOT, EXP, NEGATE, LOOP}
    assert "source_root=" in explorer._source["hint"]
    assert "A long comment" not in stored(explorer)


def test_the_command_takes_a_source_root(tmp_path):
    (dump := tmp_path / "step.hlo").write_text(DUMP)
    page, root = tmp_path / "page.html", write_sources(tmp_path)
    main(["show", str(dump), "-o", str(page), "--source-root", str(root)])
    assert "A long comment" in decoded(page.read_text())


def test_search_finds_a_whole_line_number_and_a_path(dump, live):
    def found(module, query):
        return {hit[0] for hit in hl.explore(module)._session.look_up({"search": query})["hits"]}

    assert found(dump, "train.py:42") == {"negated", "again"}
    assert found(dump, "train.py:4") == set()
    assert found(live, "params['w']") == {live.entry.parameters[0].name}
    assert found(live, "result['loss']") == {live.ir.entry.root.operands[1]}


def test_arguments_and_outputs_are_named_by_path(program):
    compiled = jax.jit(program["step"]).lower(*ARGS).compile()
    for explorer in (hl.explore(program["step"], args=ARGS), hl.explore(compiled)):
        picture = decoded(explorer.to_svg())
        assert all(x in picture for x in (">params['w']<", "→ result['loss']", "program.py:4"))
        lists = explorer._shown["view"]["overview"]["lists"]
        assert {x["title"]: [link["text"] for link in x["items"]] for x in lists[1:]} == {
            "Outputs": ["result['hidden']", "result['loss']"],
            "Parameters": ["params['w']", "x"],
        }


def test_details_have_the_stack_and_name_operands_by_path(live):
    (dot,) = (x.name for x in live.instructions if x.opcode == "dot")
    details = hl.explore(live)._session.look_up({"details": dot})
    assert "dimension 0 of params['w']" in details["about"]
    inner, outer, *_ = dict(details["facts"])["stack"].split("\n")
    assert (inner, outer.partition(":")[0]) == ("program.py:4", "test_source.py")


def test_a_snapshot_and_a_profiles_module_have_the_pane(live):
    (profiled,) = hl.profile(live).modules.values()
    for module in (hl.passes(live)[-1].module, profiled):
        explorer = hl.explore(module)
        assert {number for _, number in keys(explorer)} == {4, 5, 6}
        assert "hidden_layer" in str(explorer._source)


def test_a_node_with_no_line_shows_its_scope():
    text = 'x = f32[] parameter(0)\nROOT y = f32[] negate(x), metadata={op_name="net/dense_1/Neg"}'
    assert ">net/dense_1<" in hl.graph(f"ENTRY e {{\n{text}\n}}").to_svg()


def test_the_stepper_and_the_playground_use_paths_and_lines(live):
    stepper = hl.trace(live).stepper()
    said = []
    for step in range(1, stepper.steps + 1):
        stepper.step = step
        said.append(repr(stepper))
    assert all(x in "".join(said) for x in ("the argument params['w']", "at program.py:5"))
    result = hl.playground(live)._shows._panes["result"].text
    assert all(x in result for x in ("result['loss']", "input params['w']"))


@pytest.mark.parametrize(
    "lines",
    [
        ["        x = 1  # deep", "    def f(é):", "\treturn f'{é!r:>{3}} \\N{DASH}'"],
        ['s = """open', "  never closed"],
        ["x = (1,", "!ls $?", ")))", "0777 1__0 '"],
    ],
)
def test_highlighting_changes_no_text(lines):
    shown = ["".join(text for text, _ in row) for row in highlighted(lines)]
    assert shown == [line.expandtabs(4) for line in lines]


def test_highlighting_styles():
    first, second = highlighted(['  def f(): return """a', '  b""" + 1  # if'])
    styled = [piece for piece in first + second if piece[1]]
    assert styled == [
        ["def", "word"],
        ["f", "name"],
        ["return", "word"],
        ['"""a', "literal"],
        ['b"""', "literal"],
        ["1", "literal"],
        ["# if", "quiet"],
    ]


def test_a_result_that_is_given_as_an_overlay_is_told_the_way(dump):
    with pytest.raises(hl.HloLabError, match=r"\.to_frame\(\)\.set_index"):
        hl.explore(dump, overlay=hl.cost(dump))
