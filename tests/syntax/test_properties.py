import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

import hlo_lab as hl
from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, Layout, TupleShape
from hlo_lab.syntax.printer import to_text
from support import EXAMPLE_LOG

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@st.composite
def arrays(draw):
    sizes = tuple(draw(st.lists(st.integers(0, 2**40), max_size=3)))
    dynamic = tuple(axis for axis in range(len(sizes)) if draw(st.booleans()))
    order = tuple(draw(st.permutations(range(len(sizes)))))
    details = draw(st.sampled_from(["", "T(8,128)(2,1)S(1)"]))
    layout = Layout(order, details) if (order or details) and draw(st.booleans()) else None
    return ArrayShape(draw(st.sampled_from(["f32", "pred", "f8e4m3fn"])), sizes, dynamic, layout)


names = st.from_regex(r"[a-zA-Z_][a-zA-Z0-9_.\-]{0,6}", fullmatch=True)
shapes = st.recursive(
    arrays(), lambda inner: st.lists(inner, max_size=3).map(tuple).map(TupleShape), max_leaves=4
)
strings = st.text('a ,={}()[]/*\\"é', max_size=8).map(
    lambda text: '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
)
values = st.recursive(
    st.sampled_from(["1", "true", "0_1x2_3", "b0f_i0o->b0f", "[2,2]<=[4]"]) | strings,
    lambda inner: st.lists(inner, max_size=3).map(lambda parts: "{" + ", ".join(parts) + "}"),
    max_leaves=4,
)
attributes = st.dictionaries(st.sampled_from(["a", "b-c", "metadata"]), values).map(Attributes.of)


@st.composite
def modules(draw):
    taken = draw(st.lists(names, min_size=1, max_size=4, unique=True))
    operands = st.lists(st.sampled_from(taken), max_size=3).map(tuple)
    body = tuple(
        Instruction(n, "op", draw(shapes), draw(operands), draw(attributes)) for n in taken
    )
    computation = Computation(draw(names), body, draw(st.sampled_from(taken)), draw(attributes))
    return Module(draw(names), (computation,), computation.name, draw(attributes))


@SEEDED
@given(modules())
def test_printing_and_parsing_gives_an_equal_module(module):
    text = to_text(module)
    assert hl.load(text).ir == module
    # A scan looks for wrappers, and must find none.
    assert [found.ir for found in hl.scan(text).modules] == [module]
    # A comment keeps every line off the fast path.
    assert hl.load(text.replace("\n", " // careful\n")).ir == module


CLEAN = hl.load(EXAMPLE_LOG).to_text()
edits = st.tuples(
    st.integers(0, len(CLEAN)), st.integers(0, 40), st.text('%=,(){}[]"/*\n 9x', max_size=3)
)


@SEEDED
@given(st.lists(edits, min_size=1, max_size=4))
def test_damaged_text_raises_only_our_error(damage):
    text = CLEAN
    for start, length, inserted in damage:
        text = text[:start] + inserted + text[start + length :]
    with contextlib.suppress(hl.HloLabError):
        m = hl.load(text)
        assert hl.upgrade(m).module.to_text().startswith("HloModule")
        assert hl.graph(m).to_dot().startswith("digraph")
