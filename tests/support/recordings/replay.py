"""Runs a recorded module on the reference, and checks it against the recorded outputs."""

import json
import lzma
from pathlib import Path

import numpy as np

import hlo_lab as hl

FOLDER = Path(__file__).parent


def loaded(path):
    return json.loads(lzma.decompress(path.read_bytes()))


def unlisted(value):
    if isinstance(value, dict):
        return np.array(value["real"]) + 1j * np.array(value["imag"])
    return np.array(value)


def assert_as_recorded(record):
    module = hl.load(record["module"])
    inputs = [unlisted(given).tolist() for given in record["inputs"]]
    found = hl.run(module, inputs, on="reference").outputs
    for a, b in zip(found, map(unlisted, record["outputs"]), strict=True):
        assert a.shape == b.shape
        if a.dtype.kind in "iub":
            np.testing.assert_array_equal(a, b)
            continue
        if "gees" in record["module"]:
            # Each Schur vector has a free phase, which LAPACK chooses differently on other CPUs.
            a, b = np.abs(a), np.abs(b)
        tolerance = 1e-4 if a.dtype.itemsize > 2 else 1e-2
        scale = np.abs(b).max(initial=1)
        np.testing.assert_allclose(a.astype(b.dtype), b, rtol=tolerance, atol=tolerance * scale)
