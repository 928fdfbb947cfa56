"""Compares what a program returned with what its framework returns."""

import jax
import numpy as np


def assert_same(found, expected, rtol=1e-5):
    """Both have one structure, and leaves of the same types and values."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    pairs = zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True)
    for (path, got), wanted in pairs:
        where = jax.tree_util.keystr(path)
        if not hasattr(wanted, "dtype"):
            assert got == wanted, where
            continue
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), where
        if jax.dtypes.issubdtype(wanted.dtype, jax.dtypes.prng_key):
            got, wanted = jax.random.key_data(got), jax.random.key_data(wanted)
        if jax.dtypes.issubdtype(wanted.dtype, np.inexact):
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=rtol / 10, err_msg=where)
        elif wanted.dtype != jax.dtypes.float0:
            np.testing.assert_array_equal(got, wanted, err_msg=where)
