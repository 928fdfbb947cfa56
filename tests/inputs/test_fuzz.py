"""Damaged input of every kind may raise only our error."""

import contextlib
import random

import pytest

import hlo_lab as hl
from support import EXAMPLE_LOG, wrapping
from support.samples import MESSAGES, OPTIMISED, TEXT_PROTO, TPU_REPORT

PIECES = [
    *(each.encode() for each in "%=,(){}[]<>\"'\\/*#:\n\r\t 9x-|é"),
    *[b"\x00", b"\xff", b"\x1b[", b"\\n", b"...", b"```", b"ENTRY ", b"ROOT ", b"HloModule ", b"9" * 5000],
]  # fmt: skip


def damaged(data, rng):
    for _ in range(rng.randint(1, 5)):
        start = rng.randrange(len(data) + 1)
        other = rng.randrange(len(data) + 1)
        new = rng.choice([b"", rng.choice(PIECES), data[other : other + 60], rng.randbytes(1)])
        data = (
            data[:start]
            + new
            + data[start + rng.choice([0, 0, 1, 1, 5, 80, 10**6][: rng.randint(6, 7)]) :]
        )
    return data


def use(data):
    with contextlib.suppress(hl.HloLabError):
        hl.load(data)
    with contextlib.suppress(hl.HloLabError):
        dump = hl.scan(data)
        assert repr(dump).startswith("<bytes>")
        for m in dump.modules:
            assert hl.upgrade(m).module.to_text().startswith("HloModule")
            assert hl.graph(m).to_dot().startswith("digraph")


def rounds(quick):
    return pytest.mark.parametrize(
        "count", [quick, pytest.param(quick * 20, marks=pytest.mark.acceptance)]
    )


@rounds(600)
def test_text_and_logs(count):
    rng = random.Random(count)
    for _ in range(count):
        text = rng.choice([EXAMPLE_LOG.read_text(), OPTIMISED, TPU_REPORT, rng.choice(MESSAGES)[2]])
        for name in rng.sample(sorted(wrapping.WRAPPERS), rng.randint(0, 2)):
            text = wrapping.WRAPPERS[name](text, rng)
        use(damaged(rng.choice([str.encode, *wrapping.FILES.values()])(text), rng))


@rounds(100)
def test_protos_and_stablehlo(count):
    rng = random.Random(count)
    m = hl.load(TEXT_PROTO)
    shape = "shape { element_type: F32 dimensions: 2 }"
    snapshot = f"hlo {{ hlo_module {{ {TEXT_PROTO} }} }} arguments {{ {shape} f32s: [1, 2] }}"
    seeds = [TEXT_PROTO.encode(), snapshot.encode(), m.to_proto(), m.to_stablehlo().encode()]
    for _ in range(count):
        use(damaged(rng.choice(seeds), rng))
