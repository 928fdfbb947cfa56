from dataclasses import replace

import numpy as np
import pytest

import hlo_lab as hl
from support import NEGATE
from support.disagreements import between, giving


def visible(figure):
    return [trace for trace in figure.data if trace.visible]


def planted(shape, position, value):
    a = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    b = a.copy()
    b[position] += value
    return a, b


@pytest.mark.parametrize(
    ("shape", "position"),
    [
        ((), ()),
        ((7,), (5,)),
        ((100_003,), (100_002,)),
        ((701, 333), (700, 17)),
        ((90, 4, 70, 70), (88, 2, 69, 3)),
        ((9, 8, 1), (4, 3, 0)),
    ],
)
def test_the_worst_element_stays_visible(shape, position):
    a, b = planted(shape, position, 5)
    figure = between(a, b).heat_maps()
    left, right, difference, mark = visible(figure)
    cell = np.unravel_index(np.argmax(difference.z), difference.z.shape)
    assert (left.z[cell], right.z[cell]) == (a[position], b[position])
    assert difference.z.size <= 64 * 64
    assert mark.hovertext[0].startswith(f"{list(position)}:")
    assert difference.x[cell[1]] < mark.x[0] < difference.x[cell[1] + 1]
    assert len(figure.to_json()) < 4e6


def test_a_mismatch_outranks_a_larger_error_within_tolerance():
    a = np.full(2000, 1e6, np.float32)
    a[1] = 0
    b = a + 8
    b[1] = 0.5
    assert visible(between(a, b).heat_maps())[2].z[0, 0] == 0.5


def test_a_nan_is_marked():
    mark = visible(between(*planted((300, 300), (200, 100), np.nan)).heat_maps())[3]
    assert (list(mark.x), list(mark.y), mark.marker.symbol) == ([100], [200], ("x-thin-open",))


@pytest.mark.parametrize(("error", "darkest"), [(0, 1), (np.nan, 1), (0.25, 0.25)])
def test_no_difference_is_the_palest_colour(error, darkest):
    a = np.ones((2, 3, 3), np.float32)
    b = a.copy()
    b[0, 1, 1] += error
    layout = between(a, b).heat_maps().layout
    assert (layout.coloraxis2.cmin, layout.coloraxis2.cmax) == (0, darkest)
    assert [step.args[1]["coloraxis2.cmax"] for step in layout.sliders[0].steps] == [darkest, 1]


def test_slices_are_chosen_by_a_slider_or_by_index():
    a, b = planted((3, 4, 5), (1, 2, 3), 1)
    found = between(a, b)
    figure = found.heat_maps()
    (slider,) = figure.layout.sliders
    assert (slider.active, slider.steps[2].label) == (1, "[2, :, :]")
    np.testing.assert_array_equal(
        figure.data[slider.steps[2].args[0]["visible"].index(True)].z, a[2]
    )
    np.testing.assert_array_equal(visible(found.heat_maps(axes=(2, 0), at=[-1]))[0].z, a[:, -1].T)


@pytest.mark.parametrize(
    "options",
    [
        {"output": 1},
        {"backend": "tpu"},
        {"at": [3]},
        {"at": "0"},
        {"axes": (0, 0)},
        {"axes": (0, 3)},
    ],
)
def test_a_wrong_choice_names_the_right_ones(options):
    with pytest.raises(hl.HloLabError, match=f"{next(iter(options))}= takes"):
        between(*planted((3, 4, 5), (1, 2, 3), 1)).heat_maps(**options)


def test_the_histogram_has_room_for_its_tallest_bar():
    """The absolute errors spread over 20 decades, and the relative ones all fall in one."""
    expected = np.logspace(-10, 10, 2000, dtype=np.float32)
    figure = between(expected, expected * np.float32(1.05)).histogram()
    tallest = max(height or 0 for bars in figure.data for height in bars.y)
    assert tallest == expected.size
    for axis in figure.select_yaxes():
        assert 10 ** axis.range[0] < 1 < tallest < 10 ** axis.range[1]


def test_the_histogram_counts_every_element():
    bars = (
        between(np.float32([0, 0, 0, 0, 0]), np.float32([0, 0.02, 0.03, 2, np.nan]))
        .histogram()
        .data[0]
    )
    assert dict(zip(bars.x, bars.y, strict=True)) == {
        "0": 1,
        "≥1e-2": 2,
        "≥1e-1": None,
        "≥1": 1,
        "NaN, ∞": 1,
    }


@pytest.mark.parametrize("dtype", [bool, np.int64, np.complex64, "bfloat16", "int4"])
def test_every_kind_of_element_is_drawn(dtype):
    found = between(np.array([0, 1]).astype(dtype), np.array([1, 1]).astype(dtype))
    assert "1 of 2 differ" in found._repr_mimebundle_()["text/html"]
    assert found.to_frame()["absolute"][0] == 1


def test_names_stay_text_and_the_page_is_whole(tmp_path):
    run = hl.run(NEGATE, [[1, 2]], on="reference")
    other = replace(giving(run, np.float32([0, 0])), backend="<a href=x>$", notes=("<img src=x>",))
    found = hl.compare(NEGATE, on=["reference", other])
    assert found.table().data[0].header.values[2] == "<b>saved &lt;a href=x&gt;&#36;</b>"
    page = found.save(tmp_path / "c.html").read_text()
    assert page.count("Plotly.newPlot(") >= 3
    assert not any(x in page for x in ("<a href=x", "<img src=x", "<script src"))
