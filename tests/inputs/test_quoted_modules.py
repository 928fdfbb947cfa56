"""A program inside a string of a module is part of that string, in a file and in a log."""

import json

import numpy as np
import pytest

import hlo_lab as hl
from support import NEGATE, shared, xla_text

INNER = """HloModule inner

ENTRY undo (p: f32[2]) -> f32[2] {
  p = f32[2]{0} parameter(0)
  ROOT back = f32[2]{0} negate(p)
}
"""
QUOTED = {
    "rows": f"\n{INNER}",
    "indented rows": "\n    " + INNER.replace("\n", "\n    "),
    "from the first row": INNER,
    "escaped rows": INNER.replace("\n", "\\n"),
    "one row": INNER.replace("\n", " "),
    "no header": "\n" + INNER.partition("\n\n")[2],
    "escaped quotes": "\n" + INNER.replace("(p)", r"(p), metadata={op_name=\"neg\"}"),
    "fenced": f"\n```\n{INNER}```\n",
    "StableHLO": "\nmodule @inner {\n  func.func @main(%a: tensor<2xf32>) -> tensor<2xf32> {\n"
    "    %0 = stablehlo.negate %a : tensor<2xf32>\n    return %0 : tensor<2xf32>\n  }\n}\n",
}
PLACES = {
    "header": (', frontend_attributes={note="@"}', ""),
    "header, rows of its own": (', frontend_attributes={\n  a="b",\n  note="@"\n}', ""),
    "backend_config": ("", ', backend_config="@"'),
    "JSON": ("", ', backend_config={"kernel":{"text":"@"}}'),
    "frontend_attributes": ("", ',\n    frontend_attributes={note="@"}'),
    "metadata": ("", ', metadata={op_name="@" source_line=3}'),
}
PREFIX = "2024-03-01 10:00:00.123456: I xla/service/dump.cc:51] "
WRAPPERS = {
    "file": lambda text: text,
    "among other output": lambda text: f'Compiling "step\n{text}Done in 3 s.\n',
    "one message": lambda text: f"{PREFIX}starting\n{PREFIX}{text}{PREFIX}done\n",
    "a message a row": lambda text: "".join(PREFIX + row for row in text.splitlines(True)),
    "Markdown": lambda text: f"It fails:\n\n```\n{text}```\nAny idea?\n",
    "repr": repr,
    "JSON": lambda text: json.dumps({"hlo": text}),
}


def outer(header, attribute):
    return (
        f"HloModule outer{header}\n\nENTRY main {{\n  x = f32[2] parameter(0)\n"
        f"  y = f32[2] add(x, x){attribute}\n  ROOT z = f32[2] copy(y)\n}}\n"
    )


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("place", PLACES)
def test_the_outer_module_is_the_only_one(place, wrapper):
    for form, quoted in QUOTED.items():
        text = outer(*(part.replace("@", quoted) for part in PLACES[place]))
        assert xla_text(text).startswith("HloModule outer")
        module = hl.load(WRAPPERS[wrapper](text))
        assert (module.name, [x.name for x in module.instructions]) == ("outer", [*"xyz"]), form
        assert {found.severity for found in module.findings} <= {"note"}, form
        assert "negate" in xla_text(module.to_text()), form


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("inner", [INNER, INNER.replace("(p)", '(p), metadata={op_name="neg"}')])
def test_a_table_of_modules_as_xla_prints_it(inner, wrapper):
    rows = "".join(f'  {{"a{n}"}} : {{"b{n}"}},\n  "\n{inner}\n  "\n' for n in range(3))
    text = WRAPPERS[wrapper](outer(f", origin_recovery_table={{\n{rows}}}\n", ""))
    np.testing.assert_array_equal(hl.trace(text, [[1, 2]]).outputs[0], [2, 4])


def test_the_next_module_is_still_found():
    text = outer("", f', backend_config="\n{INNER}"') + NEGATE
    assert [module.name for module in hl.scan(text).modules] == ["outer", "flip"]


def test_a_line_that_was_cut_inside_a_string_hides_nothing():
    cut = outer("", ', metadata={op_name="jit(f)/ad@').partition("@")[0]
    whole = NEGATE.replace("negate(x)", 'negate(x), metadata={op_name="neg"}')
    assert hl.load(f"{cut}\n{whole}", name="flip") == hl.load(whole)


def test_a_module_in_a_string_of_a_log_is_found():
    assert hl.load(f'level=error, hlo="{NEGATE}"\n'.replace('="', '="\n')) == hl.load(NEGATE)


@pytest.mark.parametrize("on", ["cpu", "reference"])
def test_a_real_one_runs(on):
    module = hl.load(shared("faults/quoted_module.hlo"))
    assert module.name == "outer"
    np.testing.assert_array_equal(hl.run(module, [[1, 2]], on=on).outputs[0], [2, 4])
