"""The errors that hlo-lab raises on purpose."""

from typing import TYPE_CHECKING

from hlo_lab.ir.frames import Source
from hlo_lab.ir.wording import printable

if TYPE_CHECKING:
    from hlo_lab.ir.diagnostics import Finding


class HloLabError(Exception):
    """Something that hlo-lab was asked to do cannot be done; the message says why."""

    def __str__(self) -> str:
        # Not `super()`: a KeyError would put the message in quotes.
        return printable(Exception.__str__(self))


class UnknownNameError(HloLabError, KeyError):
    """A name matches nothing, or more than one thing."""


class BackendError(HloLabError):
    """A backend could not run a module.

    Attributes:
        stage: How far it got: start, prepare, parse, convert, compile, transfer or execute.
        signal: The name of the signal that ended the worker, such as "SIGABRT".
        status: The worker's exit status, if it exited by itself.
        stderr: The end of what the worker wrote during this call.
        instruction: The instruction at fault, where it is known.
        source: That instruction's line in the user's Python code, where it is known.
        trace: From `hl.trace`, the values up to the failure.
        attempt: From `hl.run`, the module, the inputs and the backend, for `hl.reduce`.
    """

    # A slot is left out of `vars`, which is what is pickled and what `--json` prints.
    __slots__ = ("attempt",)
    attempt: tuple[object, object, object]
    trace: object = None
    source: Source | None = None

    def __init__(
        self,
        message: str,
        *,
        stage: str = "",
        signal: str | None = None,
        status: int | None = None,
        stderr: str = "",
        instruction: str | None = None,
    ) -> None:
        super().__init__(message)
        self.stage = stage
        self.signal = signal
        self.status = status
        self.stderr = printable(stderr)
        self.instruction = instruction

    @classmethod
    def of(cls, finding: "Finding", stage: str) -> "BackendError":
        """The error that says what a finding does."""
        error = cls(str(finding), stage=stage, instruction=finding.instruction)
        if finding.source:
            error.source = finding.source
        return error
