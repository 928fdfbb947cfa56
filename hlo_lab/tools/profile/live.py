"""A profile of the user's own JAX code, in a `with` block."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from types import TracebackType
from typing import Self

from hlo_lab.backends.xla import inprocess
from hlo_lab.ir.errors import HloLabError
from hlo_lab.tools.profile.recording import Recording, of_this_process
from hlo_lab.tools.profile.result import Profile

_NOT_YET = (
    "Nothing is recorded yet. Put the JAX code inside `with hl.profile() as p:`, "
    "and read p after that block."
)


@dataclass(frozen=True, eq=False, repr=False)
class LiveProfile(Profile):
    """It has its tables once the block has ended, however it ended."""

    _xspaces: list[bytes] = field(default_factory=list)
    _sessions: list[AbstractContextManager[None]] = field(default_factory=list)

    def __enter__(self) -> Self:
        if self._xspaces:
            raise HloLabError("This profile is recorded already. Call hl.profile() for a new one.")
        session = inprocess.profiling(self._xspaces.append)
        session.__enter__()
        self._sessions.append(session)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._sessions.pop().__exit__(kind, error, traceback)

    def __repr__(self) -> str:
        return super().__repr__() if self._xspaces else f"<Profile: {_NOT_YET}>"

    def _ipython_display_(self) -> None:
        if self._xspaces:
            super()._ipython_display_()
        else:
            print(repr(self))

    @cached_property
    def _recording(self) -> Recording:
        if not self._xspaces:
            raise HloLabError(_NOT_YET)
        return of_this_process(self._xspaces[0])
