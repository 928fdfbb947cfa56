import json
import pprint
import random
import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hlo_lab as hl
from support import EXAMPLE_LOG, NEGATE, wrapping
from support.samples import OPTIMISED

TEXTS = [hl.load(EXAMPLE_LOG).to_text().strip(), OPTIMISED]


def assert_same(wrapped, clean):
    m = hl.load(wrapped)
    assert m == hl.load(clean)
    assert [f for f in m.findings if f.severity == "error"] == []
    return m


@pytest.mark.parametrize("text", TEXTS, ids=["2020", "optimised"])
@pytest.mark.parametrize("name", [*wrapping.WRAPPERS, *wrapping.FINISHES])
def test_each_wrapper_comes_off(name, text):
    wrapped = (wrapping.WRAPPERS | wrapping.FINISHES)[name](text, random.Random(0))
    m = assert_same(wrapped, text)
    lines = wrapped.replace("\xa0", " ").split("\n")
    assert all(f"{each.name} = " in lines[each.line - 1] for each in m.instructions)


def maybe(table):
    return st.none() | st.sampled_from(sorted(table))


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(
    st.sampled_from(TEXTS),
    st.tuples(
        maybe(wrapping.PREFIXES),
        maybe(wrapping.STRINGS),
        maybe(["terminal"]),
        maybe(wrapping.MARKS),
        maybe(["fence"]),
    ),
    st.sets(st.sampled_from(sorted(wrapping.FINISHES))),
    st.sampled_from(sorted(wrapping.FILES)),
    st.integers(0, 99),
)
def test_any_mix_comes_off(text, wrappers, finishes, file, seed):
    """Logged, then quoted, shown, commented out, pasted and saved."""
    wrapped, rng = text, random.Random(seed)
    for name in filter(None, wrappers):
        wrapped = wrapping.WRAPPERS[name](wrapped, rng)
    for name in (name for name in wrapping.FINISHES if name in finishes):
        wrapped = wrapping.FINISHES[name](wrapped, rng)
    assert_same(wrapping.FILES[file](wrapped), text)


@pytest.mark.parametrize("prefix", [None, "tensorflow", "ray", "timestamps"])
@pytest.mark.parametrize("text", TEXTS, ids=["2020", "optimised"])
def test_a_terminal_of_every_width(text, prefix):
    shown = wrapping.PREFIXES[prefix](text, random.Random(0)) if prefix else text
    for width in range(40, 200):
        wrapped = wrapping.terminal(shown, None, width)
        assert_same(wrapped, text)
    # A paste often loses the spaces at the ends of its lines. Then it takes a few rows to tell.
    for width in range(40, 150):
        wrapped = wrapping.terminal(shown, None, width)
        assert_same("\n".join(row.rstrip() for row in wrapped.split("\n")), text)


@pytest.mark.parametrize("width", [60, 72, 100])
def test_lines_broken_at_spaces(width):
    options = {"break_long_words": False, "break_on_hyphens": False}
    # Two spaces at a break would be lost for good.
    for text in (each.replace("n  axes", "n axes") for each in TEXTS):
        filled = (textwrap.fill(line, width, **options) for line in text.split("\n"))
        assert_same("\n".join(filled), text)


def test_a_wrap_that_would_parse_is_still_undone():
    cut = OPTIMISED.rindex("model.py")
    width = cut - OPTIMISED.rindex("\n", 0, cut) - 1
    m = assert_same(wrapping.terminal(OPTIMISED, None, width), OPTIMISED)
    assert str(m["reduce.8"].source) == "/srv/a project/model.py:14"


@pytest.mark.parametrize("text", TEXTS, ids=["2020", "optimised"])
def test_other_ways_to_show_text(text):
    assert_same(pprint.pformat(text), text)
    assert_same(json.dumps(text.splitlines(keepends=True), indent=1), text)
    assert_same(text.replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;"), text)
    assert_same("\n".join(f"7[2m[36m(A pid=1)[0m {x}" for x in text.split("\n")), text)
    assert_same("\n".join(json.dumps({"log": f"{x}\n", "t": 1}) for x in text.split("\n")), text)
    assert_same("\n".join(f"+{x}" for x in text.split("\n")), text)
    assert_same(f"```{text}```", text)
    assert_same(re.sub(r'(?<=[= ])"([^"]*)"', r"“\1”", text), text)
    assert_same("10%|#  |\r20%|## |\r" + text, text)


def test_two_workers_print_their_modules_at_once():
    a, b = (text.split("\n") for text in TEXTS)
    rows = [(n / len(a), f"[rank0]: {x}") for n, x in enumerate(a)]
    rows += [(n / len(b), f"[rank1]: {x}") for n, x in enumerate(b)]
    dump = hl.scan("\n".join(row for _, row in sorted(rows)))
    assert list(dump.modules) == [hl.load(text) for text in TEXTS]


def test_every_worker_logs_the_same_module():
    log = "\n".join(f"[rank{n}]: {line}" for line in NEGATE.split("\n") for n in range(8))
    assert len(hl.scan(log).modules) == 8
    assert "8 times" in assert_same(log, NEGATE).findings[0].message


def test_a_line_that_another_thread_cut_in_two():
    other = "W0000 00:00:1730880091.5   9 pool.cc:3] slow\n"
    cut = OPTIMISED.index("dimensions={1}") + 5
    m = assert_same(OPTIMISED[:cut] + other + OPTIMISED[cut:], OPTIMISED)
    assert [f.excerpt.strip() for f in m.findings if f.code == "load.other-output"] == ["slow"]


def test_bare_output_inside_a_module_is_a_warning():
    m = assert_same(NEGATE.replace(" ROOT", "Epoch 3/8: 40 steps\n ROOT"), NEGATE)
    assert [(f.code, f.severity, f.line) for f in m.findings] == [
        ("syntax.other-output", "warning", 4)
    ]


def test_comments_beside_live_code_stay_comments():
    old = "".join(f"// {line}\n" for line in NEGATE.replace("negate", "abs").splitlines())
    checks = "// CHECK: ENTRY %e\n// CHECK:   %y = f32[2] negate(%x)\n// CHECK: }\n"
    assert len(hl.scan(old + NEGATE + checks).modules) == 1
    assert hl.scan(old + NEGATE + checks).modules[0]["y"].opcode == "negate"


def test_notebooks():
    def saved(*cells):
        return json.dumps({"cells": cells}).encode()

    source = {"source": f'm = hl.load("""{NEGATE}""")'}
    shown = {"outputs": [{"data": {"text/plain": [repr(OPTIMISED)]}}]}
    error = {"ename": "XlaRuntimeError", "evalue": "UNIMPLEMENTED: no s4 dot"}
    failed = {"outputs": [{**error, "traceback": ["\x1b[31mCell In[2], line 3\x1b[0m"]}]}
    assert_same(saved(source), NEGATE)
    dump = hl.scan(saved(source, shown, failed, {"outputs": 3}, None))
    assert list(dump.modules) == [hl.load(OPTIMISED)]
    (incident,) = dump.incidents
    assert (incident.file, str(incident.source)) == ("<bytes>[cell 3, output]", "Cell In[2]:3")


def test_output_inside_the_stack_frame_tables():
    assert_same(
        OPTIMISED.replace("\nFunctionNames\n", "step 3 done\nFunctionNames\nstep 4 done\n"),
        OPTIMISED,
    )


def test_what_only_strings_have_is_left_alone():
    kernel = "module @k {\nfunc.func @main() {\nreturn\n}\n}"
    text = NEGATE.replace(
        "negate(x)", f'negate(x), a="\u3000 [0m &lt;= 1", backend_config="{kernel}"'
    )
    (m,) = hl.scan(text).modules
    assert (m["y"].attributes["a"], m.findings) == ('"\u3000 [0m &lt;= 1"', ())
