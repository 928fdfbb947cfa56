"""The exchange of a PyTorch program's tensors, and its binding. Arrays take their place here."""

import dataclasses
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.inputs.frameworks.torch_binding import Output, TorchBinding, mapped, shape_of
from hlo_lab.inputs.frameworks.torch_state import Walk, argument_names
from support import python

Pair = namedtuple("Pair", "low high")
steps = 0


@dataclasses.dataclass(slots=True)
class Batch:
    x: object
    extra: OrderedDict


def test_whatever_a_program_does_to_its_objects_is_undone():
    def program(batch):
        global steps
        steps += 1
        log.append(batch.x)
        batch.extra.move_to_end("a")
        batch.x, batch.extra["c"] = None, 1

    x, log = np.ones(2), ["old"]
    batch = Batch(x, OrderedDict(a=Pair(x, 1), b=2))
    walk = Walk(lambda _, path: path)
    with walk.undo:
        given = walk.arguments({"batch": batch})
        walk.captured(program, "self")
        assert given["batch"].extra["a"] == Pair("batch.extra['a'].low", 1)
        program(**given)
        assert (steps, log) == (1, ["old", "batch.x"])
    assert (steps, log, list(batch.extra)) == (0, ["old"], ["a", "b"])
    assert batch.x is batch.extra["a"].low is x


def test_a_binding_takes_arguments_by_place_or_by_name_and_rebuilds_the_result():
    x, weight = np.ones(2, "f4"), np.zeros(3)
    returned = Batch(Output(1), OrderedDict(pair=Pair(Output(0), "text")))
    names = argument_names(lambda x, scale, *rest: None, 2)
    binding = TorchBinding(names, {"x": shape_of(x), "scale": 2}, ["w", "x"], [weight, x], returned)
    inputs = binding.inputs((), {"scale": 2, "x": -x})
    assert (inputs[0] is weight, inputs[1].tolist()) == (True, [-1, -1])
    with pytest.raises(hl.HloLabError, match="scale was 2"):
        binding.inputs((x, True), {})
    assert binding.result([7, 8]) == Batch(8, OrderedDict(pair=Pair(7, "text")))
    assert mapped(returned, lambda _, path: path).extra["pair"].low == ".extra['pair'].low"


def test_asking_whose_an_object_is_imports_no_torch():
    code = "import sys, hlo_lab.inputs.formats as f; print(f.framework_of(abs).name, *sys.modules)"
    name, *modules = python(code).split()
    assert name == "JAX"
    assert not {"torch", "torch_xla", "numpy"} & set(modules)
