"""The search by halves, against made-up compilers."""

import pytest

from hlo_lab.tools.bisect.halving import cure_among

NAMES = [f"pass{number}" for number in range(32)]


def compiler(is_gone, needed=()):
    tried = set()

    def test(names):
        tried.add(frozenset(names))
        if set(needed) & set(names):
            return "failed"
        return "gone" if is_gone(set(names)) else "stays"

    return test, tried


@pytest.mark.parametrize("culprit", NAMES)
def test_one_pass_among_many_takes_few_tries(culprit):
    test, tried = compiler(lambda off: culprit in off)
    assert cure_among(NAMES, test, is_thorough=True) == [culprit]
    assert len(tried) <= 11


def test_the_first_of_two_that_each_serve():
    test, _ = compiler(lambda off: bool({"pass5", "pass20"} & off))
    assert cure_among(NAMES, test, is_thorough=True) == ["pass5"]


def test_two_passes_on_either_side_of_some_that_are_needed():
    test, _ = compiler(lambda off: {"pass3", "pass29"} <= off, needed=["pass4", "pass17"])
    assert cure_among(NAMES, test, is_thorough=True) == ["pass3", "pass29"]


def test_a_cure_that_a_whole_group_hides():
    test, _ = compiler(lambda off: "pass9" in off and "pass10" not in off)
    assert cure_among(NAMES, test, is_thorough=True) == ["pass9"]


def test_no_pass_takes_one_try_unless_each_is_to_be_tried():
    test, tried = compiler(lambda off: False)
    assert (cure_among(NAMES, test, is_thorough=False), len(tried)) == ([], 1)
