import doctest

import hlo_lab as hl


def test_the_public_names():
    assert set(hl.__all__) == {
        *("load", "upgrade", "graph", "run", "backends"),
        *("Module", "Finding", "Xla", "HloLabError", "BackendError"),
    }
    assert all(getattr(hl, name).__name__ == name for name in hl.__all__)


def test_the_example_in_the_docstring():
    assert doctest.testmod(hl) == (0, 3)
