"""Colours, for a light and a dark theme.

The hues are Okabe and Ito's, which stay apart under the common kinds of colour blindness.
Vermilion is kept for dynamic sizes, and no colour is the only sign of anything.
"""

from collections.abc import Mapping

from hlo_lab.ir.errors import HloLabError

Colours = Mapping[str, str]

STEPS = 6
KINDS = {
    "input": "parameter",
    "algebra": "dot, convolution",
    "movement": "data movement",
    "reduction": "reduction, sort",
    "control": "call, fusion, loop",
    "collective": "collective, transfer",
    "size": "dynamic size",
    "other": "custom-call, other",
    "plain": "elementwise, tuple, constant",
}
CATEGORIES = ("algebra", "collective", "input", "reduction", "movement", "control", "size", "other")
"""The hues for an overlay of categories, in order."""

_BASES = {
    "paper": ("#ffffff", "#16191e"),
    "panel": ("#f4f5f7", "#20242b"),
    "ink": ("#1c2530", "#e6e9ee"),
    "muted": ("#55606d", "#a9b2be"),
    "line": ("#8b96a3", "#76818f"),
    "rule": ("#d5dae0", "#383f49"),
    "link": ("#0b5cad", "#8cc2ff"),
    "dynamic": ("#b04200", "#ff9552"),
    "error": ("#b3122e", "#ff8797"),
    "warning": ("#8a6100", "#edc250"),
    "note": ("#55606d", "#a9b2be"),
    "keyword": ("#7a2f9e", "#d9a8f5"),
    "type": ("#00684c", "#6fd6b4"),
    "heat": ("#9a78f5", "#8248f5"),
    "input": ("#009e73", "#009e73"),
    "algebra": ("#0072b2", "#0072b2"),
    "movement": ("#56b4e9", "#56b4e9"),
    "reduction": ("#cc79a7", "#cc79a7"),
    "control": ("#f0e442", "#f0e442"),
    "collective": ("#e69f00", "#e69f00"),
    "size": ("#d55e00", "#d55e00"),
    "other": ("#1c2530", "#e6e9ee"),
    "plain": ("#dfe3e8", "#383f49"),
}


def _mixed(base: str, other: str, share: float) -> str:
    pairs = zip(bytes.fromhex(base[1:]), bytes.fromhex(other[1:]), strict=True)
    return "#" + bytes(round(a + (b - a) * share) for a, b in pairs).hex()


def _theme(column: int) -> Colours:
    found = {name: pair[column] for name, pair in _BASES.items()}
    ground = found["panel" if column else "paper"]
    for name in (*KINDS, "error", "warning", "note"):
        share = {"plain": 0, "other": 0.07}.get(name, 0.13)
        found[f"{name}-tint"] = _mixed(ground, found[name], share)
        found[f"{name}-wash"] = _mixed(ground, found[name], 0.3 if column else 0.36)
    for step in range(STEPS):
        found[f"heat-{step}"] = _mixed(ground, found["heat"], 0.06 + 0.56 * step / (STEPS - 1))
    return found


LIGHT, DARK = _theme(0), _theme(1)
LIVE: Colours = {name: f"var(--hl-{name})" for name in LIGHT}
"""For a viewer, whose theme can change."""


def colours(theme: str) -> Colours:
    """The colours of the theme "light" or "dark", by name."""
    if theme not in ("light", "dark"):
        raise HloLabError(f'theme= is "light" or "dark", not {theme!r}.')
    return DARK if theme == "dark" else LIGHT


def variables() -> str:
    """The CSS that gives `LIVE` its meaning."""
    return "".join(
        f".hl-viewer{which}{{{''.join(f'--hl-{name}:{value};' for name, value in theme.items())}}}"
        for which, theme in (("", LIGHT), ('[data-theme="dark"]', DARK))
    )
