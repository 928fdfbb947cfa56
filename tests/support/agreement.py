"""The interpreter shares no kernel with XLA, and needs none of the rewrites that XLA does."""

import numpy as np

import hlo_lab as hl


def agreed(source, inputs=None, tolerance=1e-4):
    """The run on CPU, once every device has given what it gives on the reference."""
    module = hl.load(source)
    wanted = hl.run(module, inputs, on="reference", constants="random")
    found = hl.run(module, inputs, constants="random")
    for ours, theirs in zip(found.per_device, wanted.per_device, strict=True):
        assert_close(ours, theirs, tolerance)
    return found


def assert_close(found, wanted, tolerance=1e-4):
    """Within a share of the largest value."""
    for a, b in zip(found, wanted, strict=True):
        if b is None:
            assert a is None
            continue
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if a.dtype.kind in "iub":
            np.testing.assert_array_equal(a, b)
            continue
        a, b = (x.astype(complex if x.dtype.kind == "c" else np.float32) for x in (a, b))
        scale = np.abs(b).max(initial=0, where=np.isfinite(b))
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale)
