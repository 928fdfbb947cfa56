"""The expected values in XLA's own tests of its dynamic padder, read from a clone of XLA."""

import ast
import os
import re
import subprocess

import numpy as np
import pytest

import hlo_lab as hl
from support.static_equivalents import force_lowering

pytestmark = pytest.mark.acceptance

SOURCE = "1e203b533f9702298d8b17ef1281e880132614bf:xla/service/dynamic_padder_test.cc"
LITERAL = r"LiteralUtil::CreateR(\d)<(\w+)>\(([^()]*)\)"


def literal(rank, kind, text):
    values = np.array(ast.literal_eval(" ".join(text.translate(str.maketrans("{}", "[]")).split())))
    shape = values.shape[values.ndim - int(rank) :]
    return values.reshape(shape).astype(np.float32 if kind == "float" else np.int32)


def cases():
    """Each test that runs one module and compares its result with a literal."""
    if not (clone := os.environ.get("HLO_LAB_XLA_CLONE")):
        pytest.skip("HLO_LAB_XLA_CLONE does not name a clone of XLA")
    source = subprocess.check_output(["git", "-C", clone, "show", SOURCE], text=True)
    for name, body in re.findall(r"TEST_F\(ExecutionTest, (\w+)\) \{(.*?)\n\}\n\n(?=TEST_F|namespace)", source, re.S):  # fmt: skip
        module, code = re.fullmatch(r'.*?R"\((.*?)\)";(.*)', body, re.S).groups()
        code = re.sub("//.*", "", code)
        values = {x: literal(*rest) for x, *rest in re.findall(rf"(\w+) =\s*{LITERAL}", code)}
        if inline := re.search(rf"EXPECT_EQ\({LITERAL}", code):
            values["expected"] = literal(*inline.groups())
        if "expected" in values:
            inputs = [values[x] for x in re.findall(r"&(\w+)", code)]
            # Such a test looks at the result with its padding.
            is_padded = "false)" in code and "SetDynamicSize" not in code
            yield name, module, inputs, values["expected"], is_padded


@pytest.mark.parametrize("route", ["reference", "cpu", "lowered"])
def test_the_values_that_xla_expects(route, monkeypatch):
    if route == "lowered":
        force_lowering(monkeypatch)
    found = list(cases())
    assert len(found) >= 30
    for name, module, inputs, expected, is_padded in found:
        (result,) = hl.run(module, inputs, on=route.replace("lowered", "cpu")).outputs
        if is_padded:
            assert result.size, name
            expected = expected[tuple(map(slice, result.shape))]
        np.testing.assert_array_equal(result, expected, err_msg=name, strict=True)
