"""The method for each opcode, and the forms that the hand-written ones take."""

import contextlib
import inspect
import keyword

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.ir.module import CALLS_MANY, CALLS_ONE, Module
from hlo_lab.ir.shapes import compatible
from hlo_lab.ir.traversal import without_dead_computations
from hlo_lab.ops.table import OPCODES
from hlo_lab.values.literals import from_literal

X = np.arange(6, dtype=np.float32).reshape(2, 3)
V = np.array([3, 1, 2, 5], np.float32)


def method_name(opcode):
    return opcode.replace("-", "_") + ("_" if keyword.iskeyword(opcode) else "")


@pytest.mark.parametrize("opcode", OPCODES)
def test_every_opcode_has_a_method_with_its_docstring(opcode):
    assert method_name(opcode) in dir(hl.Builder)
    method = getattr(hl.Builder(), method_name(opcode))
    assert method.__doc__.startswith(inspect.cleandoc(OPCODES[opcode].__doc__))
    assert {"name", "op_name", "sharding"} <= set(inspect.signature(method).parameters)


def test_the_other_public_names():
    def public(of):
        return {name for name in dir(of) if not name.startswith("_")}

    b = hl.Builder()
    own = {"build", "program_shape", "is_constant", "evaluate", "scope", "name"}
    assert public(b) - set(map(method_name, OPCODES)) == own
    assert public(b.constant(1)) == {"name", "shape", "T"}


def test_a_signature_has_the_attributes():
    found = inspect.signature(hl.Builder().topk).parameters
    assert list(found)[:3] == ["x", "k", "largest"]
    assert found["largest"].default is True


def test_a_missing_method_offers_the_right_one():
    for wrong, right in (("mul", "multiply"), ("while_loop", "while_"), ("top_k", "topk")):
        with pytest.raises(AttributeError, match=right):
            getattr(hl.Builder(), wrong)


def _again(b, module, instruction, operands):
    """Adds an instruction by its method, with its attributes as HLO text."""
    keywords = {key: text for key, text in instruction.attributes.items() if key != "metadata"}
    for key in set(keywords) & {*CALLS_ONE, *CALLS_MANY}:
        callees = [
            hl.Module(without_dead_computations(Module(name, module.definitions, name)))
            for k, name in instruction.calls
            if k == key
        ]
        keywords[key] = callees if key in CALLS_MANY else callees[0]
    keywords.pop("frontend_attributes", None)
    method = getattr(b, method_name(instruction.opcode))
    takes = inspect.signature(method).parameters
    if instruction.opcode == "constant":
        return method(from_literal(instruction.shape, instruction.literal), instruction.shape)
    if "initial" in takes and "operands" in takes:
        operands = [operands[: len(operands) // 2], operands[len(operands) // 2 :]]
    if instruction.opcode == "dynamic-reshape":
        operands = [operands[0], operands[1:]]
    if "element_type" in takes:
        return method(*operands, element_type=instruction.shape.element_type, **keywords)
    with contextlib.suppress(hl.HloLabError):
        if compatible((value := method(*operands, **keywords)).shape, instruction.shape):
            return value
    return method(*operands, shape=instruction.shape, **keywords)


@pytest.mark.parametrize("definition", dict.fromkeys(OPCODES.values()), ids=lambda x: x.__name__)
def test_the_examples_of_the_table_can_be_built(definition):
    for example in definition.examples:
        module, b, values = hl.load(example.module_text()).ir, hl.Builder(), {}
        if any(instruction.opcode not in OPCODES for instruction in module.entry.instructions):
            continue
        for instruction in module.entry.instructions:
            value = _again(b, module, instruction, [values[name] for name in instruction.operands])
            assert compatible(value.shape, instruction.shape)
            values[instruction.name] = value
        built = b.build()
        assert not [finding for finding in hl.check(built) if finding.severity == "error"]
        old, new = (x.entry.root.attributes for x in (module, built))
        for key in set(old) - {*CALLS_ONE, *CALLS_MANY, "frontend_attributes"}:
            assert new[key].replace(" ", "") == old[key].replace(" ", "")


def _doubler():
    inner = hl.Builder("double")
    inner.parameter("f32[4]") * 2
    return inner


def _argmax(b, x, v):
    def better(a, i, c, j):
        return b.maximum(a, c), b.select(a >= c, i, j)

    return b.reduce([v, b.iota(4)], [-np.inf, 0], better)[1]


FORMS = [
    (lambda b, x, v: b.reshape(x, (3, -1)), X.reshape(3, 2)),
    (lambda b, x, v: b.reshape(x, "f32[6]"), X.reshape(6)),
    (lambda b, x, v: b.broadcast(v, (2, 4)), [V, V]),
    (lambda b, x, v: b.broadcast(v, "f32[4,2]", dimensions="{0}"), np.stack([V, V], 1)),
    (lambda b, x, v: b.broadcast(1, "f32[2]"), [1, 1]),
    (lambda b, x, v: b.transpose(x), X.T),
    (lambda b, x, v: b.reverse(x, -1), X[:, ::-1]),
    (lambda b, x, v: b.slice(x, [0, 0], [1, 3], [1, 2]), X[:1, ::2]),
    (lambda b, x, v: b.slice(v, slice="{[1:3]}"), V[1:3]),
    (lambda b, x, v: b.pad(v, 9, [(1, 2)]), np.pad(V, (1, 2), constant_values=9)),
    (lambda b, x, v: b.concatenate([x, x], 1), np.hstack([X, X])),
    (lambda b, x, v: b.concatenate(v, [7], dimensions=[0]), [*V, 7]),
    (lambda b, x, v: b.convert(v / 2, np.int8), [1, 0, 1, 2]),
    (lambda b, x, v: b.bitcast_convert(v, "u32"), V.view(np.uint32)),
    (lambda b, x, v: b.compare(v, 2, "lt"), V < 2),
    (lambda b, x, v: b.select(v > 2, 1, 0.5), [1, 0.5, 0.5, 1]),
    (lambda b, x, v: b.clamp(2, v, 4), V.clip(2, 4)),
    (lambda b, x, v: b.iota("f32[2,2]", -1), [[0, 1], [0, 1]]),
    (lambda b, x, v: b.constant(7, "f32[2,1]"), [[7], [7]]),
    (lambda b, x, v: b.dot(x, x, lhs_contracting_dims=0, rhs_contracting_dims=[0]), X.T @ X),
    (
        lambda b, x, v: b.convolution(v[None, None], [[[1, 10]]], pad="SAME"),
        [[np.correlate([*V, 0], [1, 10])]],
    ),
    (lambda b, x, v: b.reduce(x, 0, "add"), 15),
    (lambda b, x, v: b.reduce(x, 1, lambda a, c: a * c, dimensions=[1]), X.prod(1)),
    (lambda b, x, v: b.reduce(x, -np.inf, b.maximum, 0), X.max(0)),
    (lambda b, x, v: b.reduce(x > 4, False, "or", 1), [False, True]),
    (_argmax, 3),
    (lambda b, x, v: b.reduce([x, -x], [0, 0], "add", axis=1)[1], -X.sum(1)),
    (lambda b, x, v: b.sort(-x, 0), np.sort(-X, 0)),
    (lambda b, x, v: b.map([v, 2], "multiply"), V * 2),
    (lambda b, x, v: b.dot(v, v, operand_precision="highest", dtype="f64"), V @ V),
    (lambda b, x, v: b.dynamic_slice(x, 1, 2, dynamic_slice_sizes="{1,1}"), X[1:, 2:]),
    (lambda b, x, v: b.reduce_window(v, -np.inf, "maximum", 2, 2), [3, 5]),
    (lambda b, x, v: b.reduce_window(v, 0, "add", window="size=4 pad=3_0"), V.cumsum()),
    (lambda b, x, v: b.reduce_window(v, 0, "add", window={"size": [3]}), [6, 8]),
    (lambda b, x, v: b.select_and_scatter(v, [7, 8], 0, "GE", "add", 2, 2), [7, 0, 0, 8]),
    (lambda b, x, v: b.map([v, v], lambda a, c: a * c + 1), V * V + 1),
    (lambda b, x, v: b.map(b.negate, v), -V),
    (lambda b, x, v: b.sort(v), np.sort(V)),
    (lambda b, x, v: b.sort(v, "GT"), np.sort(V)[::-1]),
    (lambda b, x, v: b.sort([v, b.iota(4)])[1], V.argsort()),
    (lambda b, x, v: b.topk(v, 2)[0], [5, 3]),
    (lambda b, x, v: b.while_(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (0, v))[1], V * 8),
    (lambda b, x, v: b.while_(v[0], condition=lambda y: y < 50, body=lambda y: y * y), 81),
    (
        lambda b, x, v: b.while_(lambda s: s[0] < 1, lambda s: [9, s[1] + 1], [v[1] * 0, v])[1],
        V + 1,
    ),
    (lambda b, x, v: b.conditional(v[0] > 9, lambda y: y, lambda y: -y, v), -V),
    (lambda b, x, v: b.conditional(v[0] < 9, x, lambda y: y[1, 1], v, lambda y: y[0]), 4),
    (lambda b, x, v: b.conditional(1, [lambda y: y[0, 0], lambda y: y[3]], [x, v]), 5),
    (lambda b, x, v: b.conditional(False, lambda: 1.5, lambda: 2), 2),
    (lambda b, x, v: b.call(lambda y, z: y - z, v, 1.0), V - 1),
    (lambda b, x, v: b.call(_doubler(), [b.call(v, to_apply=_doubler().build())]), V * 4),
    (lambda b, x, v: b.fusion(v, calls=lambda y: y + 1), V + 1),
    (lambda b, x, v: b.dynamic_slice(x, [b.constant(9, "s64"), 1], [1, 2]), X[1:, 1:]),
    (lambda b, x, v: b.dynamic_slice(x, b.constant([0, 1]), [1, 2]), X[:1, 1:]),
    (lambda b, x, v: b.dynamic_update_slice(v, [8, 9], 1), [3, 8, 9, 5]),
    (lambda b, x, v: b.set_dimension_size(v, 2, 0) + 1, V[:2] + 1),
    (lambda b, x, v: b.get_tuple_element(b.tuple([x, v]), 1), V),
    (lambda b, x, v: b.tuple(x, (v, 2))[1][-1], 2),
    (lambda b, x, v: b.custom_call("Sharding", v, shape=v.shape, sharding="replicated"), V),
]


def test_the_handy_forms_on_both_backends():
    b = hl.Builder()
    x, v = b.parameter("f32[2,3]"), b.parameter("f32[4]")
    module = b.build([form(b, x, v) for form, _ in FORMS])
    for on in ("reference", "cpu"):
        outputs = hl.run(module, [X, V], on=on).outputs
        for number, (found, (_, expected)) in enumerate(zip(outputs, FORMS, strict=True)):
            assert found.tolist() == np.asarray(expected).tolist(), (on, number)


def test_bounds_are_inferred():
    b = hl.Builder()
    x = b.parameter("f32[<=4,3]")
    found = (x + 1, x.T, x[:, None], x @ np.ones(3), b.reshape(x, -1), b.reduce(x, 0, "add", 0))
    expected = "f32[<=4,3] f32[3,<=4] f32[<=4,1,3] f32[<=4] f32[<=12] f32[3]"
    assert [str(output.shape) for output in found] == expected.split()
    assert str(b.custom_call("f", x, shape="s32[<=9]{0}").shape) == "s32[<=9]{0}"
