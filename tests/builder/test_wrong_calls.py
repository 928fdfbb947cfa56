"""A wrong call says what is wrong and where, and leaves no trace."""

import inspect
import random

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.ops.table import OPCODES


def _foreign():
    return hl.Builder("other").parameter("f32[2,3]")


WRONG = [
    (lambda b, x, n: x + n, r"one element type, but has f32\[2,3\] and s32\[2,3\]"),
    (lambda b, x, n: b.dot(x, n, lhs_batch_dims=[]), "one element type"),
    (lambda b, x, n: b.reduce(x, n, "add"), "one element type"),
    (lambda b, x, n: x + np.ones(2), r"equal or 1.*f32\[2,3\] and f32\[2\]"),
    (lambda b, x, n: n * 1.5, "is s32, but got 1.5"),
    (lambda b, x, n: n + 2**31, "holds whole numbers -2147483648 to 2147483647"),
    (lambda b, x, n: x + 1j, "is f32, but got 1j"),
    (lambda b, x, n: x + "1", "a number or an array, but has '1'"),
    (lambda b, x, n: x & 1, "needs pred or integer"),
    (lambda b, x, n: x @ x, r"\{3\} in f32\[2,3\] and \{2\} in"),
    (lambda b, x, n: x @ np.ones((3, 1), "f4")[0, 0], "vectors or matrices"),
    (lambda b, x, n: x // 2, "no op for //"),
    (lambda b, x, n: 1 if x else 0, "b.select"),
    (lambda b, x, n: np.asarray(x), "b.evaluate"),
    (lambda b, x, n: len(n), "has a length"),
    (lambda b, x, n: x[2], r"below 2 for dimension 0 of f32\[2,3\], but has 2"),
    (lambda b, x, n: x[::-1, 0, 0], "is for 3 dimensions"),
    (lambda b, x, n: x[n:], "b.dynamic_slice"),
    (lambda b, x, n: x[0.5], "needs integers"),
    (lambda b, x, n: x + _foreign(), "from another one, named other"),
    (lambda b, x, n: b.build(_foreign()), "from another one"),
    (lambda b, x, n: b.map(x, lambda a: a + x), "x is from main. A computation sees only"),
    (lambda b, x, n: b.call(lambda a: x, x), "x is from main"),
    (lambda b, x, n: b.call(lambda: b.parameter("f32[]")), "arguments are its parameters"),
    (lambda b, x, n: b.call(lambda a: None, x), "returns None"),
    (lambda b, x, n: b.reduce(x, 0, lambda a: a), r"passes 2 values.*takes \(a\)"),
    (lambda b, x, n: b.reduce(x, 0, lambda a, c: a < c), r"to return f32\[\], not pred\[\]"),
    (lambda b, x, n: b.reduce(x, 0, "plus"), "needs an opcode such as"),
    (lambda b, x, n: b.reduce(x, 0, [0], "add"), "dimensions|needs a function"),
    (lambda b, x, n: b.reduce(x, 0, "add", [2]), "names dimension 2"),
    (lambda b, x, n: b.while_(lambda a: a < 1, lambda a: a[0], x), r"return pred\[\], not"),
    (lambda b, x, n: b.reshape(x, (4, 2)), "of 6 elements, to f32"),
    (lambda b, x, n: b.reshape(x), r"is called as reshape\(x, shape"),
    (lambda b, x, n: b.transpose(x, order=[1, 0]), "no attribute order; it takes dimensions"),
    (lambda b, x, n: b.reverse(x, "{a}"), "whole numbers"),
    (lambda b, x, n: b.sort(x, is_stable="true, a=b"), "one HLO value"),
    (lambda b, x, n: b.compare(x, 1, "<"), "one of EQ, NE"),
    (lambda b, x, n: b.convert(x, "float"), "needs an element type"),
    (lambda b, x, n: b.negate(x, shape="f32[6]"), r"declared f32\[6\], but its operands give"),
    (lambda b, x, n: b.custom_call("f", x, 1), "needs shape="),
    (lambda b, x, n: b.parameter("f32[2"), "needs a shape such as"),
    (lambda b, x, n: b.parameter("f33[2]"), "unknown type f33"),
    (lambda b, x, n: b.parameter("f32[2]{1}"), "layout"),
    (lambda b, x, n: b.constant([[1], [2, 3]]), "even lengths"),
    (lambda b, x, n: b.constant([1, 2], "f32[3]"), r"data for f32\[3\]"),
    (lambda b, x, n: b.add(x, 1, name=3), "string"),
    (lambda b, x, n: b.add(x, 1, sharding="{devices=[2]0,1}"), "sharding|tile"),
    (lambda b, x, n: b.add(x, 1, sharding="rows"), "a sharding such as"),
    (lambda b, x, n: b.add(x, 1, frontend_attributes={"a b": 1}), "'a b'"),
    (lambda b, x, n: b.evaluate((x, 1)), r"depends on parameter 0 \(x\)"),
]


def _start():
    b = hl.Builder()
    return b, b.parameter("f32[2,3]", name="x"), b.parameter("s32[]", name="n")


def _carry_on(b, x, n):
    before = repr(b)
    b.parameter("f32[]", name="a") + b.reduce(x, 0, "add")
    return before, b.build().to_text()


@pytest.mark.parametrize(("call", "message"), WRONG)
def test_a_wrong_call(call, message):
    started = _start()
    with pytest.raises(hl.HloLabError, match=message) as raised:
        call(*started)
    assert str(raised.value).startswith(f"{__file__}:{call.__code__.co_firstlineno}: ")
    assert _carry_on(*started) == _carry_on(*_start())


def test_an_error_of_the_users_own_leaves_no_trace():
    b, x, _ = started = _start()
    with pytest.raises(ZeroDivisionError):
        b.map(x, lambda a: a + 2 + 1 / 0)
    assert _carry_on(*started) == _carry_on(*_start())


def test_an_inner_value_cannot_be_used_outside():
    (b, x, _), leaked = _start(), []
    b.map(x, lambda a: leaked.append(a) or a)
    with pytest.raises(hl.HloLabError, match=r"a\.\d is from to_apply"):
        leaked[0] + 1


def test_an_empty_builder_has_no_root():
    with pytest.raises(hl.HloLabError, match="has none yet"):
        hl.Builder().build()


def test_the_end_of_a_dynamic_dimension_is_not_its_bound():
    with pytest.raises(hl.HloLabError, match="which is dynamic"):
        hl.Builder().parameter("f32[<=4]")[-1]


def test_any_arguments_give_a_valid_module_or_our_error():
    pick = random.Random(0).choice
    for name in [
        name for name in dir(hl.Builder) if name.removesuffix("_").replace("_", "-") in OPCODES
    ]:
        b, x, n = _start()
        junk = [x, x, x, n, b.tuple(x, n), b.after_all(), b.parameter("f32[<=2]"), [x, x], (x, n)]
        junk += [0, 1, -1, 1.5, None, "", "add", "f32[2]", "{0}", [], (), [0], [1, 0], [[1, 1]] * 2]
        junk += [{}, lambda *values: values and values[0], np.ones(3), object()]
        keys = list(inspect.signature(getattr(b, name)).parameters)
        for _ in range(40):
            arguments = [pick((x, pick(junk), pick(junk))) for _ in range(pick((0, 1, 2, 2, 3, 4)))]
            try:
                getattr(b, name)(
                    *arguments, **{pick(keys): pick(junk) for _ in range(pick((0, 1)))}
                )
            except hl.HloLabError:
                continue
            # A module can be built at any step, so a start need not have its done yet.
            codes = {found.code for found in hl.check(b.build()) if found.severity == "error"}
            assert codes <= {"verifier.pair"}


def test_a_numpy_function_is_no_computation():
    b = hl.Builder()
    with pytest.raises(hl.HloLabError, match="cannot trace NumPy's add"):
        b.reduce(b.parameter("f32[2]"), 0, np.add, [0])
