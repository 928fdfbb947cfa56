"""Asks whether an answer is one of those that XLA permits for a program."""

import numpy as np

import hlo_lab as hl
from hlo_lab.backends.noise.unspecified import find_unspecified, may_be_unspecified
from hlo_lab.backends.options import RunOptions


class Judge:
    """The reference's run of a module, with the choices that arose in it."""

    def __init__(self, module, inputs=None):
        self.module = module
        self.run = hl.run(module, inputs, on="reference")
        self.unspecified = find_unspecified(module.ir, self.run.inputs, RunOptions(), self.run)

    def kinds(self, output):
        """The kinds of choice that reach an output."""
        causes = self.unspecified.causes(0, output)
        assert not causes or may_be_unspecified(self.module.ir)
        return [cause.code.removeprefix("unspecified.") for cause in causes]

    def accepts(self, output, answer):
        """Whether each element of an answer is near the reference's, or else is allowed."""
        expected = self.run.outputs[output]
        answer = np.asarray(answer).astype(expected.dtype)
        noise = 1e-4 * np.abs(np.nan_to_num(expected * 1.0)).max() * (expected.dtype.kind in "fc")
        is_near = np.isclose(expected * 1.0, answer * 1.0, 0, noise, equal_nan=True)
        allowed = self.unspecified.allows(0, output, expected, answer, np.asarray(noise))
        return bool((is_near if allowed is None else is_near | allowed).all())

    def accepts_xla(self):
        """Whether it accepts all the outputs of XLA on CPU."""
        outputs = hl.run(self.module, self.run.inputs, on="cpu").outputs
        return all(self.accepts(number, output) for number, output in enumerate(outputs))
