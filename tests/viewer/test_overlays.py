"""How the columns of our tables, and other Series, combine over groups and callers."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import hlo_lab as hl
from hlo_lab.tools.locate import result
from hlo_lab.viewer.outline.groups import Group
from support import entry
from support.events import chrome_trace, op
from support.large import layers
from support.looping import LOGS
from support.planting import against_faulty, planted

CALLS = entry(
    "x = f32[4] parameter(0)",
    "first = f32[] call(x), to_apply=inner",
    "ROOT second = f32[] call(x), to_apply=inner",
    before="""inner {
      p = f32[4] parameter(0)
      twice = f32[4] add(p, p)
      part = f32[1] slice(twice), slice={[1:2]}
      ROOT r = f32[] reshape(part)
    }
    """,
)
X = np.float32([-3, 1, 4, 10])
INSIDE = np.concatenate([X, 2 * X, [2], [2]])
# Microseconds, on each of two devices.
DURATIONS = {"logs": ([10, 20, 60], [30]), "next": ([1, 2, 3], [9, 9])}
ALL_DURATIONS = np.concatenate([part for parts in DURATIONS.values() for part in parts]) / 1e6


def painted(module, overlay):
    """The number of each node in the first view."""
    session = hl.graph(module)._session
    session.colour_by(overlay)
    made = session.overlay_named(session.overlay)
    found = {key: made.of_node(node) for key, node in session.scene.nodes.items()}
    return {key: value[""] for key, value in found.items() if value}


@pytest.fixture(scope="module")
def traced():
    return hl.trace(CALLS, [X]).to_frame()


def loop_profile(path, slowdown=1, *, with_loop=False):
    events = [op("loop", 0, 5000)] if with_loop else []
    for lane, (name, by_device) in enumerate(DURATIONS.items()):
        for gpu, durations in enumerate(by_device):
            factor = slowdown if name == "logs" else 1
            starts = range(1 + 2000 * lane, 5000, 300)
            events += [
                op(name, start, length * factor, gpu=gpu)
                for start, length in zip(starts, durations, strict=False)
            ]
    return hl.load_profile(chrome_trace(path, events))


@pytest.mark.parametrize(
    ("column", "expected"),
    [("max", INSIDE.max()), ("min", INSIDE.min()), ("mean", np.append(INSIDE, 2).mean())],
)
def test_a_caller_has_the_statistic_of_all_its_elements(traced, column, expected):
    found = painted(CALLS, traced.set_index("instruction")[column])
    assert found["first"] == pytest.approx(expected)


def test_an_extreme_reaches_every_caller_and_a_count_only_the_first(traced):
    frame = traced.set_index("instruction")
    assert painted(CALLS, frame["max"]) == {"x": 10, "first": 20, "second": 20}
    assert painted(CALLS, frame["runs"]) == {"x": 1, "first": 1 + 4 * 2, "second": 1}
    assert painted(CALLS, frame["line"])["first"] == hl.load(CALLS)["first"].line


@pytest.mark.parametrize(
    "select",
    [
        lambda frame: frame.set_index("instruction").loc[:, "max"],
        lambda frame: frame[frame["max"] > 3].set_index("instruction")["max"],
        lambda frame: frame.query("opcode != 'call'").set_index("instruction")["max"],
        lambda frame: frame[["instruction", "max"]].set_index("instruction").squeeze(),
        lambda frame: frame.set_index(["opcode", "instruction"])["max"].nlargest(4),
        lambda frame: frame.sort_values("min").copy().set_index("instruction")["max"].dropna(),
        lambda frame: frame.set_index("instruction")["max"].rename("peak"),
        lambda frame: frame.rename(columns={"max": "top"}).set_index("instruction")["top"],
        lambda frame: frame.set_index("instruction")["max"].astype("float32").abs().fillna(0),
        lambda frame: frame.groupby("instruction")["max"].max(),
        lambda frame: pd.concat([frame[:3], frame[2:]]).set_index("instruction")["max"],
        lambda frame: pickle.loads(pickle.dumps(frame)).set_index("instruction")["max"],
    ],
)
def test_a_column_keeps_its_meaning_through_pandas(traced, select):
    assert painted(CALLS, select(traced))["first"] == 20


@pytest.mark.parametrize(
    ("column", "change", "expected"),
    [
        ("max", lambda x: (x / 3).round(), 7),
        ("max", lambda x: x.clip(upper=12), 12),
        ("max", np.log10, np.log10(20)),
        ("max", lambda x: -x, -20),
        ("min", lambda x: x + 1, -5),
        ("min", lambda x: x * -1, 6),
        ("min", abs, 6),
    ],
)
def test_an_extreme_stays_one_when_its_values_are_mapped(traced, column, change, expected):
    overlay = change(traced.set_index("instruction")[column])
    assert painted(CALLS, overlay)["first"] == pytest.approx(expected)


def test_a_column_in_another_unit_keeps_its_meaning(traced):
    assert painted(CALLS, traced.set_index("instruction")["max"] * 1e-3)["first"] == 0.02


@pytest.mark.parametrize(
    "own",
    [
        lambda frame: pd.Series(2.0, frame.index, name="max"),
        lambda frame: pd.DataFrame({"max": 2.0}, frame.index)["max"],
        lambda frame: frame.assign(max=2.0)["max"],
        lambda frame: frame.assign(mine=2.0)["mine"],
        lambda frame: frame["mean"] * 0 + 2,
    ],
)
def test_any_other_series_adds_up(traced, own):
    assert painted(CALLS, own(traced.set_index("instruction")))["first"] == 2 * 5


def test_the_legend_says_how_it_combines(traced):
    frame = traced.set_index("instruction")
    assert "max (greatest)" in hl.explore(CALLS, overlay=frame["max"]).to_svg()
    assert "max (summed)" in hl.explore(CALLS, overlay=frame["max"] % 3).to_svg()


def test_a_table_can_still_be_written_with_its_attrs(traced):
    assert json.loads(json.dumps(traced.attrs)) == traced.attrs


def test_a_group_has_the_greatest_of_its_members():
    trace = hl.trace(layers(60))
    explorer = hl.explore(trace, overlay=trace.to_frame().set_index("instruction")["max"])
    session = explorer._session
    groups = {key: x.item for key, x in session.scene.nodes.items() if isinstance(x.item, Group)}
    assert groups
    for key, group in groups.items():
        expected = max(float(np.max(trace[member.name])) for member in group.instructions)
        assert float(session.marks.paints[key].text) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("column", "statistic"),
    [
        ("max_seconds", np.max),
        ("min_seconds", np.min),
        ("mean_seconds", np.mean),
        ("std_seconds", np.std),
        ("self_seconds", np.sum),
        ("total_seconds", np.sum),
        ("count", np.size),
    ],
)
def test_times_combine_over_devices_and_into_a_loop(tmp_path, column, statistic):
    ops = loop_profile(tmp_path / "p.json").ops.set_index("instruction")
    assert painted(LOGS, ops[column])["loop"] == pytest.approx(statistic(ALL_DURATIONS))


def test_a_time_that_spans_the_body_is_not_counted_twice(tmp_path):
    profile = loop_profile(tmp_path / "p.json", with_loop=True)
    ops, events = (table.set_index("instruction") for table in (profile.ops, profile.events))
    for series in ops["total_seconds"], ops["mean_seconds"], events["seconds"]:
        assert painted(LOGS, series)["loop"] == pytest.approx(5000e-6)
    assert painted(LOGS, ops["std_seconds"])["loop"] == 0
    assert painted(LOGS, events["start_seconds"])["loop"] == 0
    assert painted(LOGS, profile.by("instruction")["share"])["loop"] == pytest.approx(1)


@pytest.mark.parametrize("side", ["before", "after"])
def test_a_ratio_is_that_of_the_sums(tmp_path, side):
    before, after = loop_profile(tmp_path / "a.json"), loop_profile(tmp_path / "b.json", 3)
    expected = after.ops["self_seconds"].sum() / before.ops["self_seconds"].sum()
    ratios = before.compare(after).ops.set_index(side)["ratio"]
    assert painted(LOGS, ratios)["loop"] == pytest.approx(expected)


def test_a_group_has_the_most_bytes_that_are_live_in_it():
    memory = hl.memory(layers(60), estimate=True)
    live = memory.live.set_index("instruction")["bytes"]
    assert max(painted(memory.module, live).values()) == live.max()


def test_a_caller_has_the_largest_error_inside_it():
    found = hl.locate(against_faulty(*planted(20, "alone", housing="loop")))
    module, frame = found.module.ir, found.to_frame().set_index("instruction")
    (loop,) = (x for x in module.entry.instructions if x.opcode == "while")
    inside = [loop.name, *(name for name in frame.index if name not in module.entry.by_name)]
    rows = frame[frame.index.isin(inside)]
    assert (rows["absolute"] > 0).sum() > 1
    for column in "tolerances", "absolute", "relative", "ulps":
        assert painted(module, frame[column])[loop.name] == rows[column].max()
    own = result.session(found).overlay_named("error ÷ tolerance")
    assert own.of(module.entry_name, [loop]) == {"": rows["tolerances"].max()}
