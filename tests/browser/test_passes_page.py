from playwright.sync_api import expect

import hlo_lab as hl
from support import entry

HOSTILE = "</script><img src=x onerror=alert(1)>"


def module(*opcodes):
    lines = [f"v{n + 1} = f32[4] {opcode}(v{n})" for n, opcode in enumerate(opcodes)]
    last = f'ROOT out = f32[4] custom-call(v{len(opcodes)}), custom_call_target="{HOSTILE}{len(opcodes)}"'
    return entry("v0 = f32[4] parameter(0)", *lines, last)


def test_the_saved_page_steps_through_the_passes(page, tmp_path):
    steps = {
        "before_optimizations": module("sine", "abs"),
        "0000.p.after_idle.before_dce": module("sine", "abs"),
        "0001.p.after_dce.before_<b>grow": module("sine"),
        "0002.p.after_<b>grow.before_pipeline-end": module("sine", "tanh", "floor"),
    }
    for stage, text in steps.items():
        (tmp_path / f"module_0000.m.{stage}.txt").write_text(text)
    page.goto(hl.passes(tmp_path).save(tmp_path / "passes.html").as_uri())
    panel, graph = page.locator(".hl-pass"), page.frame_locator("iframe")
    expect(panel).to_contain_text("2. dce in p: 1 removed, 1 changed")
    expect(panel).to_contain_text(HOSTILE)
    expect(graph.get_by_text("abs", exact=True).first).to_be_visible()

    page.get_by_role("slider").press("ArrowRight")
    expect(panel).to_contain_text("3. <b>grow in p: 2 added, 1 changed")
    expect(graph.get_by_text("tanh", exact=True).first).to_be_visible()

    page.locator(".scatterlayer .point").first.click(force=True)
    expect(panel).to_contain_text("0. before_optimizations")
    assert page.locator("img, b").count() == 0
