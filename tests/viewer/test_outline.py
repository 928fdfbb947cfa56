"""How a large computation falls into groups, and that nothing is lost in them."""

import random
from collections import Counter

import pytest

import hlo_lab as hl
from hlo_lab.analysis.scopes import scopes_of
from hlo_lab.viewer.graph import views
from hlo_lab.viewer.graph.layout import lay_out
from hlo_lab.viewer.graph.scene import Scene
from hlo_lab.viewer.graph.views import NodeSet, call_key
from hlo_lab.viewer.outline.groups import Group, GroupIndex
from support import entry, shared
from support.large import layers, tangle

LLAMA = "corpus/xla/models/hlo_llama31_8b_bf16_1x8.hlo"


def titles(explorer):
    items = (node.item for node in explorer._session.scene.nodes.values())
    return [item.title for item in items if isinstance(item, Group)]


def drawn(group):
    assert len(group.children) <= 200 or group.kind == "repeat"
    for child in group.children:
        yield from drawn(child) if isinstance(child, Group) else [child]


def reach(group_index, label):
    """Clicks on whatever hides the instruction, until it shows. Returns the view."""
    module = group_index.module
    owner, instruction = module.find(label)
    place = views.opened(group_index, (group_index.callers(owner.name) or [(owner,)])[0][0].name)
    calls = group_index.callers(owner.name)
    callees = [outer.name for outer, _ in calls[1:]] + [owner.name]
    for (outer, wanted), callee in zip(
        [*calls, (owner, instruction)], [*callees[: len(calls)], None], strict=True
    ):
        for _ in range(100):
            nodes = NodeSet(group_index, place).nodes
            assert len(nodes) <= views.MOST_NODES
            groups = [
                x.item
                for x in nodes
                if isinstance(x.item, Group) and x.outline.computation is outer
            ]
            holders = [x for x in groups if wanted.name in {y.name for y in x.instructions}]
            if not holders:
                break
            place = views.expanded(group_index, place, holders[0].entrance.key)
        if callee:
            place = views.expanded(
                group_index, place, call_key(module.label(outer, wanted.name), callee)
            )
    return place


def test_unrolled_layers_are_found_with_no_metadata():
    explorer = hl.explore(layers(50))
    (repeat,) = (x for x in explorer._session.scene.focus.subgroups if x.kind == "repeat")
    assert repeat.title == "50 × block"
    for n, block in enumerate(repeat.children):
        assert {instruction.name.partition(".")[2] for instruction in block.members} == {str(n)}


def test_layers_that_differ_are_no_repeat():
    shapes = [f"f32[{n // 10 + 1}]" for n in range(400)]
    lines = (f"x{n} = {shape} custom-call(x{n - 1})" for n, shape in enumerate(shapes) if n)
    assert not any("×" in x for x in titles(hl.explore(entry("x0 = f32[1] parameter(0)", *lines))))


def test_scopes_name_the_groups():
    explorer = hl.explore(layers(50, scopes=True, width=16))
    everything = [x.title for x in explorer._session.scene.focus.subgroups]
    assert everything == ["50 × layer_*"]
    explorer.selected = "bent.7"
    assert repr(explorer).startswith("<Explorer of e › 50 × layer_* › layer_7 (8 of 50)")


@pytest.mark.parametrize(
    ("op_name", "scope"),
    [
        (
            "jit(f)/transpose(jvp(a/b))/while/body/add",
            ("jit(f)", "transpose(jvp(a/b))", "while", "body"),
        ),
        ("jit(f)/dot_general[precision=a/b\\n x=(1,)]", ("jit(f)",)),
        ("a/b/mul;c/d/add", ("a", "b")),
        ("aten__add", None),
        ("a)//b/((", ("a)", "b")),
    ],
)
def test_reading_a_scope(op_name, scope):
    m = hl.load(entry(f'x = f32[] parameter(0), metadata={{op_name="{op_name}"}}'))
    assert scopes_of(m.ir.instructions).get("x") == scope


def wide(size):
    return hl.load(
        entry(
            *(f"p{n} = f32[{n}] parameter({n})" for n in range(size)),
            f"t = () tuple({', '.join(f'p{n}' for n in range(size))})",
        )
    )


def scoped(size, scope):
    lines = (
        f'x{n} = f32[{n}] abs(x{n - 1}), metadata={{op_name="{scope(n)}/abs"}}'
        for n in range(1, size)
    )
    return hl.load(entry("x0 = f32[] parameter(0)", *lines))


@pytest.mark.parametrize(
    "make",
    [
        lambda: hl.load(layers(300)),
        lambda: hl.load(layers(300, scopes=True)),
        lambda: wide(3000),
        lambda: scoped(9000, lambda n: f"s{n // 4}"),
        lambda: scoped(1000, lambda n: "a/" * (n // 5)),
        lambda: scoped(1000, lambda n: f"own{n}"),
        *(lambda seed=seed: tangle(seed, 2500) for seed in range(4)),
    ],
)
def test_each_instruction_is_in_one_place(make):
    m = make().ir
    whole = GroupIndex(m).whole(m.entry_name)
    nodes = list(drawn(whole))
    found = Counter(x.name for x in (*nodes, *whole.outline.held_by(nodes)))
    assert found == Counter(instruction.name for instruction in m.entry.instructions)
    assert 1 < len(hl.graph(m)._session.scene.nodes) <= 200


def wander(m, seed, steps):
    """The views of a random walk."""
    rng, group_index = random.Random(seed), GroupIndex(m)
    place, labels = views.opened(group_index, ""), [m.label(c, x.name) for c, x in m.walk()]
    for _ in range(steps):
        scene = Scene(group_index, place)
        yield scene
        keys = [
            key
            for node in scene.nodes.values()
            for key in (
                [node.item.entrance.key]
                if isinstance(node.item, Group)
                else [call_key(node.key, x) for _, x in node.item.calls if x in m.computations]
            )
        ]
        dice, label = rng.random(), rng.choice(labels)
        if keys and dice < 0.75:
            place = views.expanded(group_index, place, rng.choice(keys))
        elif scene.frames and dice < 0.82:
            place = views.collapsed(group_index, place, rng.choice(scene.frames).key)
        elif dice < 0.9:
            place = views.opened(
                group_index, f"{rng.choice(['around', 'feeding', 'using'])} {label}"
            )
        else:
            place = views.revealed(group_index, place, label)
            assert views.shows(group_index, place, label)


def assert_sound(drawing):
    scene = drawing.scene
    assert len(scene.nodes) <= views.MOST_NODES + 1
    assert len(drawing.edges) == len(scene.edges)
    for key, node in scene.nodes.items():
        if not isinstance(node.item, Group):
            into = [
                x
                for x in scene.edges
                if node.item.name in x.values.values()
                and scene.nodes[x.source].outline is node.outline
            ]
            positions = [n for x in into if x.target == key or x.is_call for n in x.positions]
            positions += [chip.position for chip in scene.inward[key]]
            assert sorted(positions) == list(range(len(node.item.operands)))
    areas = [(x, y, x + box.width, y + box.height) for box, (x, y) in drawing.boxes]
    for n, a in enumerate(areas):
        assert not any(
            a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3] for b in areas[:n]
        )
    frames = {frame.key: area for frame, area in drawing.frames}
    for box, (x, y) in drawing.boxes:
        if area := frames.get(box.node.frame):
            assert area.x < x < area.x + area.width
            assert area.y < y < area.y + area.height


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.acceptance) for n in range(2, 24))]
)
def test_any_walk_keeps_the_budget_and_accounts_for_every_operand(seed):
    for drawing in lay_out(list(wander(tangle(seed, 700).ir, seed, 12))):
        assert_sound(drawing)


def test_slices_agree_with_a_closure_of_the_edges():
    import numpy as np
    from scipy.sparse import csgraph

    m = tangle(2, 300).ir
    names = list(m.entry.by_name)
    edges = np.array([[a in m[b].operands for b in names] for a in names])
    leads = np.isfinite(csgraph.shortest_path(edges))
    group_index = GroupIndex(m)
    real = [n for n, name in enumerate(names) if m[name].operands]
    a, b = max(
        ((a, b) for a in real[:20] for b in real),
        key=lambda x: (leads[x[0]] & leads[:, x[1]]).sum(),
    )
    wanted = {
        f"using x{a}": leads[a],
        f"feeding x{b}": leads[:, b],
        f"between x{b} and x{a}": leads[a] & leads[:, b],
    }
    for focus, inside in wanted.items():
        expected = {names[n] for n in real if inside[n]}
        assert len(expected) > 10
        assert {x.name for x in group_index.group(focus).members if x.operands} == expected


def test_llama_opens_as_repeated_blocks_and_hides_nothing_for_good():
    m = hl.load(shared(LLAMA)).ir
    explorer = hl.explore(m)
    assert 10 <= len(explorer._session.scene.nodes) <= 200
    # It has 32 layers, each with 7 matrix products going forward.
    forward = next(x for x in explorer._session.scene.focus.subgroups if x.kind == "repeat")
    assert (forward.title, forward.entrance.opcodes["dot"]) == ("32 × block A", 7)
    assert "32 × block A" in explorer.to_svg()

    group_index = GroupIndex(m)
    sites = random.Random(0).sample(list(m.walk()), 100)
    places = [reach(group_index, m.label(owner, instruction.name)) for owner, instruction in sites]
    for (owner, instruction), place in zip(sites, places, strict=True):
        assert views.shows(group_index, place, m.label(owner, instruction.name))
