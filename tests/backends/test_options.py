"""`RunOptions`, and what `on=` resolves to."""

import pickle

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import backend_of, live_backend_of, reference_of, xla_of
from support import NEGATE, entry

TWO_ELIDED = entry(
    "a = f32[3] constant({...})", "b = f32[3] constant({...})", "c = f32[3] subtract(a, b)"
)


@pytest.mark.parametrize(
    ("key", "value"),
    [("timeout", 0), ("timeout", "1"), ("timeout", np.nan), ("seed", -1), ("seed", 1.5)],
)
def test_a_wrong_option_is_refused(key, value):
    with pytest.raises(hl.HloLabError, match=f"{key}= takes .*, not {value!r}"):
        RunOptions(**{key: value})


def test_a_part_of_a_module_gets_the_constants_of_the_whole():
    module = hl.load(TWO_ELIDED).ir
    backend = backend_of("reference", RunOptions(constants="random").bound_to(module))
    whole = backend.run(module, [])
    a, b = (backend.run(hl.extract(module, name).ir, []).outputs[0] for name in "ab")
    assert (a != b).all()
    np.testing.assert_array_equal(whole.outputs[0], a - b)


def test_a_backend_binds_its_constants_by_itself():
    module, options = hl.load(TWO_ELIDED).ir, RunOptions(seed=np.int64(3), constants="random")
    run = backend_of("reference", pickle.loads(pickle.dumps(options))).run(module, [])
    np.testing.assert_array_equal(run.outputs[0], run.constants["a"] - run.constants["b"])
    assert run.notes == ("Invented the elided a, b from seed 3: the outputs are not real.",)


def test_given_constants_are_pickled_once():
    module = hl.load(entry("a = f32[100000] constant({...})")).ir
    given = np.ones(200_000, np.float32)[::2]
    options = RunOptions(constants={"a": given}).bound_to(module)
    assert options.constants is None
    assert options.bound_to(module) is options
    assert given.nbytes < len(pickle.dumps(options)) < 1.1 * given.nbytes
    np.testing.assert_array_equal(backend_of("reference", options).run(module, []).outputs, [given])


def test_nothing_is_said_to_be_invented_where_nothing_is_elided():
    assert RunOptions(constants="random").bound_to(hl.load(NEGATE).ir).notes == ()


def test_names_resolve_to_default_settings():
    assert xla_of("gpu") == hl.Xla("gpu")
    assert reference_of(None) == reference_of("reference") == hl.Reference()
    assert live_backend_of("reference", RunOptions()).name == "reference"


def test_each_verb_says_which_backends_it_takes():
    with pytest.raises(hl.HloLabError, match=r"^Only XLA has passes: on= takes .*'reference'\.$"):
        xla_of("reference", why="Only XLA has passes")
    with pytest.raises(hl.HloLabError, match=r"^on= takes .* not 3\. Estimate it\.$"):
        xla_of(3, advice="Estimate it.")
    with pytest.raises(hl.HloLabError, match=r"or an hl\.Reference, not None"):
        live_backend_of(None, RunOptions())
    with pytest.raises(hl.HloLabError, match="Only the reference interpreter can trace"):
        reference_of("cpu")
