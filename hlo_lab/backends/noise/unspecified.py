"""Which elements of a run's outputs depend on a choice that XLA leaves to the backend."""

from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.result import Run
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.module import Module
from hlo_lab.values.dtypes import Array


class Unspecified:
    """The choices that arose in one run, and the outputs that they reach."""

    runs = 0
    """How many runs of the reference it took."""

    def allows(
        self, device: int, output: int, expected: Array, actual: Array, noise: Array
    ) -> Array | None:
        """The elements at which these two answers may both be right, or None for no element."""
        return None

    def causes(self, device: int, output: int) -> tuple[Finding, ...]:
        """The ops with no single answer that reach an output."""
        return ()


def may_be_unspecified(module: Module) -> bool:
    """Whether a module has an op that leaves a choice on some values. It runs nothing."""
    return False


def find_unspecified(
    module: Module, inputs: object, options: RunOptions, declared: Run
) -> Unspecified:
    """Finds the choices that arise on these inputs. `declared` is the reference's plain run."""
    return Unspecified()
