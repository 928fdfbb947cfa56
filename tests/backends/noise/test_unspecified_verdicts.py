"""The verdict of `hl.compare` where a backend made other choices than the reference."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

import hlo_lab as hl

RANDOM = np.random.default_rng(0)


def test_the_verdict_on_eigenvectors_from_another_algorithm():
    a = RANDOM.normal(size=(40, 40)).astype(np.float32)
    a += a.T
    run = hl.run(jnp.linalg.eigh, args=(a,), on="reference")
    w, v = scipy.linalg.eigh(a, driver="ev", lower=False)

    def compared(*outputs):
        return hl.compare(replace(run, per_device=[list(outputs)], backend="cpu"), on=["reference"])

    right = compared(w, v)
    assert right.verdict == "unspecified"
    assert [cause.code for cause in right.unspecified] == ["unspecified.sign"]
    assert compared(w, v * 1.01).verdict == compared(w * 1.01, v).verdict == "mismatch"


def test_the_same_random_bits_on_both_sides_excuse_no_fault():
    def program(key, x):
        kept = x * jax.random.bernoulli(key, 0.5, x.shape)
        return kept, kept.sum()

    x = RANDOM.normal(size=200).astype(np.float32)
    run = hl.run(program, args=(jax.random.key(0, impl="rbg"), x), on="cpu")
    kept, total = run.outputs

    def verdict(*outputs):
        changed = replace(run, per_device=[list(map(np.asarray, outputs))])
        return hl.compare(changed, on=["reference"]).verdict

    assert verdict(*program(jax.random.key(1, impl="rbg"), x)) == "unspecified"
    assert verdict(kept, total * 2) == "mismatch"
    assert verdict(kept * 1.01, total) == "mismatch"
