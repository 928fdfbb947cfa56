import numpy as np
from playwright.sync_api import expect

import hlo_lab as hl
from support import entry
from support.disagreements import giving


def test_a_heat_map_tells_the_error_and_the_noise_and_keeps_its_scale(page, tmp_path):
    text = entry("x = f32[2,3,3] parameter(0)", "ROOT y = f32[2,3,3] sqrt(x)")
    run = hl.run(text, [np.full((2, 3, 3), 2, np.float32)], on="reference")
    wrong = run.outputs[0] + np.float32([0, 0.5]).reshape(2, 1, 1)
    found = hl.compare(text, on=["reference", giving(run, wrong)])
    page.goto(found.save(tmp_path / "c.html").as_uri())
    maps = page.locator(".js-plotly-plot").nth(1)
    slider, ticks = maps.locator(".slider-container"), maps.locator(".cbcoloraxis2")
    expect(slider).to_contain_text("slice [1, :, :]")
    scale = ticks.text_content()
    maps.locator(".nsewdrag").nth(2).hover(force=True)
    expect(maps.locator(".hoverlayer")).to_contain_text("[1, 1, 1]: 1.41421354 against 1.91421354")
    expect(maps.locator(".hoverlayer")).to_contain_text("error 0.5, noise ")
    slider.locator(".slider-rail-touch-rect").click(position={"x": 5, "y": 10}, force=True)
    expect(slider).to_contain_text("slice [0, :, :]")
    assert ticks.text_content() == scale
