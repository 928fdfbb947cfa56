from dataclasses import replace

import numpy as np
import pytest

import hlo_lab as hl
from support import NEGATE, entry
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
    errors = visible(between(a, b, rtol=1e-4, atol=0.005).heat_maps())[2]
    assert list(errors.customdata[0, 0]) == pytest.approx([0, 1, 0, 0.5, 0.5, 0.005, 100])
    assert errors.z[0, :2] == pytest.approx(np.log10([100, 8 / 100]), abs=1e-3)


def test_colours_are_error_over_noise_on_one_scale_and_the_worst_slice_is_first():
    text = entry("x = f32[3,2,2] parameter(0)", "ROOT y = f32[3,2,2] exponential(x)")
    run = hl.run(text, [np.float32([30, 20, 25]).repeat(4).reshape(3, 2, 2)], on="reference")
    wrong = run.outputs[0].copy()
    wrong[0, 0, 0] = np.nextafter(wrong[0, 0, 0], 0)
    wrong[1, 1, 0] *= 1.001  # A smaller error, but beyond the noise.
    found = hl.compare(text, on=["reference", giving(run, wrong)])
    figure, (cell,) = found.heat_maps(), found.cells
    (slider,), scale = figure.layout.sliders, figure.layout.coloraxis2
    within, beyond, same = (trace.z for trace in figure.data[2::4])
    assert slider.active == 1
    assert 10 ** beyond[1, 0] == pytest.approx(cell.ratio, rel=1e-4)
    assert scale.cmin == same.max() < within[0, 0] < 0 < beyond[1, 0] <= scale.cmax
    assert all(list(step.args) == [{"visible": step.args[0]["visible"]}] for step in slider.steps)
    assert found.heat_maps(at=[2]).layout.coloraxis2 == scale
    # The colour jumps where the ratio is 1.
    stops = [scale.cmin + stop * (scale.cmax - scale.cmin) for stop, _ in scale.colorscale]
    assert stops.count(pytest.approx(0)) == 2
    right = run.outputs[0][1, 1, 0]
    hover = [right, wrong[1, 1, 0], wrong[1, 1, 0] - right, cell.noise[1, 1, 0], cell.ratio]
    assert list(visible(figure)[2].customdata[1, 0, 2:]) == pytest.approx(hover, rel=1e-4)


def test_a_nan_is_marked():
    mark = visible(between(*planted((300, 300), (200, 100), np.nan)).heat_maps())[3]
    assert (list(mark.x), list(mark.y), mark.marker.symbol) == ([100], [200], ("x-thin-open",))


@pytest.mark.parametrize("error", [0, np.nan, 0.25])
def test_no_difference_is_the_palest_colour_and_no_rounding_at_all_the_darkest(error):
    a = np.ones((3, 3), np.float32)
    b = a.copy()
    b[1, 1] += error
    figure = between(a, b, rtol=0, atol=0).heat_maps()
    scale, colours = figure.layout.coloraxis2, figure.data[2].z
    assert (colours[0, 0], colours[1, 1]) == (scale.cmin, scale.cmax if error else scale.cmin)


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
