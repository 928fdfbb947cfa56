import pytest

from support import tutorials_jax as tutorials
from support.every_verb import take_through_every_verb

pytestmark = pytest.mark.acceptance


@pytest.mark.parametrize("name", tutorials.PROGRAMS)
def test_a_tutorial_goes_through_every_verb(name, tmp_path):
    take_through_every_verb(tutorials.PROGRAMS[name](), tutorials.__file__, tmp_path)
