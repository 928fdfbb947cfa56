import math
import random

import pytest

from hlo_lab.tools.metrics.torch_xla import decode
from support import metrics_printer as printer


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("02m48s556ms552.000us", 107.555552),
        ("11s700ms000.000us", 10.7),
        ("60s602ms064.245us", 59.602064245),
        ("191ms81.607us", 0.191081607),
        ("000.948us", 948e-9),
        ("02s1000ms700.000us", 1.9997),
        ("003ms1000.000us", 0.003),
        ("420ms500.000us", 0.4205),
        ("02d13h00m00s000ms000.000us", 37 * 3600),
    ],
)
def test_times(text, seconds):
    assert decode(text) == (pytest.approx(seconds, rel=1e-12), "seconds")


def test_it_undoes_the_printer():
    draw = random.Random(0)
    for _ in range(20_000):
        nanoseconds = int(10 ** draw.uniform(0, 15))
        if nanoseconds % 10**6 == 500_000:  # Both readings print alike.
            continue
        seconds, _ = decode(printer.time(nanoseconds))
        assert round(seconds * 1e9) == nanoseconds, printer.time(nanoseconds)
        assert decode(printer.size(nanoseconds)) == (pytest.approx(nanoseconds, rel=0.005), "bytes")


@pytest.mark.parametrize("suffix", ["s", "m", "h", "d"])
@pytest.mark.parametrize("offset", [-1, 1])
def test_on_both_sides_of_a_half(suffix, offset):
    for whole in (1, 2):
        nanoseconds = (whole + 0.5) * dict(printer.TIME_PARTS)[suffix] + offset
        assert round(decode(printer.time(nanoseconds))[0] * 1e9) == nanoseconds


def test_other_amounts():
    assert decode("48.00KB") == (49152, "bytes")
    assert decode("826.00") == (826, "")
    assert math.isnan(decode("nanB")[0])
    assert math.isnan(decode("-nanus")[0])


@pytest.mark.parametrize("text", ["", "02", "02m48s", "02m48s556ms55", "48.0", "48.00K", "5.00us"])
def test_what_is_cut_short_is_no_number(text):
    assert decode(text) is None
