"""What the tests share. Needs no more than the worker's tests have installed."""

import subprocess
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support.every_verb")

CHECKOUT = Path(__file__).parents[2]
EXAMPLE_LOG = CHECKOUT / "notebooks/examples/routing_crash.log"
EXAMPLE_INPUTS = [[0.2, 0.9, 0.1, 0.5, 0.6, 0.3], 0.4]
SHARED = CHECKOUT.parent / "shared/data"
_ABSENT = "the real inputs in ../shared/data are absent"
SKIP_ABSENT = pytest.mark.skip(reason=_ABSENT)

NEGATE = "HloModule flip\nENTRY e {\n x = f32[2] parameter(0)\n ROOT y = f32[2] negate(x)\n}\n"
ENDLESS = """HloModule spin
always { p = f32[] parameter(0) ROOT yes = pred[] constant(true) }
step { q = f32[] parameter(0) ROOT next = f32[] cosine(q) }
ENTRY e { x = f32[] parameter(0) ROOT loop = f32[] while(x), condition=always, body=step }"""
SUM = "sum {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b)\n}\n"


def entry(*lines, before="", header=""):
    """A module with these instructions. With nothing `before`, the first is on line 3."""
    body = "".join(f"  {line}\n" for line in lines)
    return f"HloModule m{header}\n{before}ENTRY e {{\n{body}}}\n"


def shared(name):
    if not SHARED.is_dir():
        pytest.skip(_ABSENT)
    return SHARED / name


def shared_files(pattern):
    """Parameters for a test."""
    found = [pytest.param(path, id=path.name) for path in sorted(SHARED.glob(pattern))]
    return found or [pytest.param(None, marks=SKIP_ABSENT)]


def python(code, **options):
    """Runs code in a new interpreter, and returns what it printed."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def xla_text(text):
    """The module as jaxlib's own parser and printer see it. Only for text known to be valid."""
    import jax  # noqa: F401 (jaxlib needs it loaded first)
    from jaxlib import _hlo

    options = _hlo.HloPrintOptions()
    options.print_large_constants = True
    return _hlo.hlo_module_from_text(text).to_string(options)
