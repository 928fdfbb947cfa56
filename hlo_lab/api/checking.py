"""`check` and `extract`."""

from dataclasses import replace

from hlo_lab.api.loading import Loadable, load
from hlo_lab.checks import report
from hlo_lab.ir.module import Module
from hlo_lab.rewrites import extraction


def check(source: Loadable) -> report.Check:
    """Finds all that is wrong or doubtful in a module, without running it and without XLA.

    The result is a sequence of `Finding`: errors, then warnings, then notes. It includes what
    loading found. Its `.sizes` say where each dynamic size is set, and where it flows.

    Args:
        source: A module, or anything that `load` takes.
    """
    module = load(source)
    return replace(report.check(module), _sources=(module.document.path,))


def extract(source: Loadable, instruction: str) -> Module:
    """Cuts out a runnable module whose result is this instruction's value.

    For an instruction of the entry, the new module takes the same inputs as the old. For one inside
    a loop, a call or a fusion, it takes the parameters of that computation.

    Args:
        source: A module, or anything that `load` takes.
        instruction: Its name, or `computation/name` if the name repeats.
    """
    return extraction.extract(load(source), instruction)
