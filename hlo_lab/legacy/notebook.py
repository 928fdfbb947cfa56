"""Plain HTML that belongs to an interactive result: the words above it, or its saved copy."""

from IPython.display import display

from hlo_lab.legacy.markup import as_written
from hlo_lab.report import assets

KEY_SCOPE = "hl-keys"
"""The class of an element whose keys `widgets/guard.js` keeps from the notebook."""


def show_words(result: object, html: str) -> None:
    display({"text/plain": repr(result), "text/html": guarded(html)}, raw=True)


def guarded(html: str) -> str:
    """HTML in which keys are not the notebook's commands, nor are they in our figures."""
    script = f'<script type="module" data-hl-guard>{assets.script("guard_output.js")}</script>'
    return as_written(f'<div class="{KEY_SCOPE}">{html}</div>') + script
