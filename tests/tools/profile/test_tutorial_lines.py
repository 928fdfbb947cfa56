"""Nearly all of a real program's time has a line of the user's."""

import pytest

from support.profiles import share_with_lines
from support.tutorials_jax import PROGRAMS


@pytest.mark.acceptance
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_time_of_a_tutorial_has_the_users_lines(name):
    assert share_with_lines(PROGRAMS[name]()) >= 0.95
