"""The state of a playground: its text, read, checked and run, and its form with no kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hlo_lab.backends.callbacks import Recording
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import XlaBackend
from hlo_lab.backends.result import Run, paths_of
from hlo_lab.backends.xla.settings import Xla
from hlo_lab.inputs.contents import load_module
from hlo_lab.inputs.dumps.dumping import stages_of
from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Module as IrModule
from hlo_lab.ir.wording import byte_size, printable, shorten
from hlo_lab.module import Module
from hlo_lab.ops.op import data_bytes
from hlo_lab.report.arrays import MOST_OUTPUTS, output_lines, preview
from hlo_lab.report.blocks import Block, Code, FindingList, Heading, Section, View
from hlo_lab.report.html import render, to_html
from hlo_lab.report.result import Displayable, Findings
from hlo_lab.report.text import tally
from hlo_lab.syntax.printer import to_text
from hlo_lab.transforms.trim import anonymous
from hlo_lab.values.convert import leaves_of
from hlo_lab.viewer.blocks import GraphPicture
from hlo_lab.viewer.explorer.payload import finding_fields
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.explorer.subject import Subject

if TYPE_CHECKING:
    from markupsafe import Markup


MOST_CHARACTERS = 2**19
EXAMPLE = """HloModule layer

ENTRY main {
  x = f32[2,3] parameter(0)
  b = f32[3] constant({1, 2, 3})
  bias = f32[2,3] broadcast(b), dimensions={1}
  squares = f32[2,3] multiply(x, x)
  sum = f32[2,3] add(squares, bias)
  ROOT y = f32[2,3] sqrt(sum)
}
"""
_NAME = "playground"
_MOST_BYTES = 2**28
_MOST_SHOWN = 200_000
_MOST_FINDINGS = 50
_NO_PASS = Xla(options={"xla_dump_hlo_pass_re": "^$"})


@dataclass(frozen=True)
class Draft:
    """A text as it was typed, and what reading and checking it gives."""

    text: str
    subject: Subject | None
    """None if no instruction could be read."""
    findings: Findings

    @property
    def is_sound(self) -> bool:
        """Whether it is fit to run. A half-typed opcode is only a warning, but counts here."""
        return not any(x.severity == "error" or x.code == "opcode.unknown" for x in self.findings)


def read(text: str, program: IrModule | None = None) -> Draft:
    """Parses and checks a text. It is never taken for a path, and a fault in it never raises.

    If it is an edit of a `program`, it keeps that one's callbacks, Python text and paths.
    """
    document = Document(_NAME, text)
    try:
        require_editable(text)
        module = load_module(document, None, None)
        if program:
            signature = program.signature and replace(program.signature, binding=None)
            module = replace(module, callbacks=program.callbacks, signature=signature)
            module = module.with_texts_of(program)
        subject = Subject(module)
        subject.check()
    except HloLabError as error:
        message = str(error).partition("\n")[0]
        if message.startswith("Found no HLO"):
            message = "There is no instruction to read. One looks like: x = f32[2] parameter(0)"
        fault = document.finding("load.unreadable", "error", message, None)
        return Draft(text, None, Findings(_NAME, (fault,)))
    return Draft(text, subject, subject.findings)


def require_editable(text: str) -> None:
    """Raises if a text is too long to be read at each edit."""
    if len(text) > MOST_CHARACTERS:
        raise HloLabError(
            f"The text has {byte_size(len(text))}, and the playground takes up to "
            f"{byte_size(MOST_CHARACTERS, 0)}. Cut out a part with hl.extract."
        )


class Pane(NamedTuple):
    """The text of a pane, which may be an error's."""

    text: str
    has_failed: bool


def pane_of(make: Callable[[], str]) -> Pane:
    """The pane with the text that `make` gives.

    Any error goes in the pane, since there may be no cell to show it.
    """
    try:
        text, has_failed = make(), False
    except Exception as error:
        text, has_failed = str(error) if isinstance(error, HloLabError) else repr(error), True
    return Pane(printable(shorten(text, _MOST_SHOWN)), has_failed)


def result_of(
    module: IrModule, inputs: object, timeout: float, recording: Recording | None = None
) -> str:
    """Runs a module on XLA's CPU backend, and gives its outputs and inputs as text.

    Inputs that no longer fit give way to generated ones, and it says so.
    """
    _require_small(module, with_ends=True)
    options = RunOptions(timeout, constants="random", recording=recording or Recording())
    backend, notes = XlaBackend(Xla(), options.bound_to(module)), []
    try:
        run = backend.run(module, inputs)
    except HloLabError as error:
        if inputs is None or isinstance(error, BackendError):
            raise
        run = backend.run(module, None)
        notes.append(f"Your inputs do not fit, so others were generated. {error}")
    lines = output_lines(run.shapes, run.outputs, paths_of(module, len(run.outputs)))
    outputs = (line.replace("\n  ", "\n").lstrip() for line in lines)
    given = islice(_input_lines(module, run), MOST_OUTPUTS)
    blocks = notes, outputs, given, (f"note: {note}" for note in run.notes)
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def optimised(module: IrModule, timeout: float) -> str:
    """The text of a module after XLA's CPU passes."""
    _require_small(module, with_ends=False)
    last = stages_of(module, _NO_PASS, RunOptions(timeout, constants="random")).stages[-1]
    return text_without_metadata(last.read())


def text_without_metadata(module: IrModule) -> str:
    """The module's computations as text, with no source lines and no fields in the header."""
    return to_text(IrModule(module.name, anonymous(module).definitions, module.entry_name))


def _require_small(module: IrModule, *, with_ends: bool) -> None:
    """Raises if the arrays that the kernel itself would make are huge, as after a typo."""
    made = [instruction for instruction in module.instructions if instruction.is_elided]
    made += [*module.entry.parameters, module.entry.root] if with_ends else []
    if (size := sum(data_bytes(instruction.shape) for instruction in made)) > _MOST_BYTES:
        raise HloLabError(
            f"Its values take {byte_size(size)}, which is too much for each edit. "
            "hl.run and hl.passes take the playground's .module."
        )


def _input_lines(module: IrModule, run: Run) -> Iterator[str]:
    named = zip(module.entry.parameters, module.input_paths, run.inputs, strict=False)
    for parameter, path, value in named:
        arrays = [x for x in leaves_of(value) if isinstance(x, np.ndarray)]
        if shown := "\n".join(map(preview, arrays[:MOST_OUTPUTS])):
            joint = "\n  " if "\n" in shown else " "
            yield f"input {path or parameter.name} ={joint}" + shown.replace("\n", joint)


@dataclass(frozen=True)
class _SideBySide(View):
    """The text, beside its graph if there is one."""

    text: str
    picture: GraphPicture | None

    def html(self) -> Markup:
        sides = to_html([Code(self.text)]), self.picture.html() if self.picture else ""
        return render("tools/playground/side_by_side.html", sides=sides)


class PlaygroundState(Displayable):
    """The state of a playground.

    It stands in for the widget where the widget packages are missing.
    """

    def __init__(
        self, text: str, inputs: object, timeout: float, program: IrModule | None = None
    ) -> None:
        self._inputs, self._timeout, self._program = inputs, timeout, program
        self._recording = Recording()
        self._good: Subject | None = None
        self._panes: dict[str, Pane] = {}
        """Of the good module, as far as they have been computed."""
        self._picture: tuple[Subject | None, GraphPicture | None] = (None, None)
        self.text = text

    @property
    def text(self) -> str:
        return self._draft.text

    @text.setter
    def text(self, text: object) -> None:
        self._read(text)
        for _ in self._computing():
            pass

    @property
    def module(self) -> Module | None:
        return Module(self._good.module) if self._good else None

    @property
    def findings(self) -> Findings:
        return self._draft.findings

    @property
    def _drawn(self) -> Subject | None:
        """A faulty module is drawn only until there is a good one."""
        return self._good or self._draft.subject

    def _read(self, text: object) -> None:
        if not isinstance(text, str):
            hint = " Pass its .to_text()." if hasattr(text, "to_text") else ""
            raise HloLabError(f"text is HLO in a str, not a {type(text).__name__}.{hint}")
        self._draft = read(text, self._program)
        if self._draft.is_sound:
            self._good, self._panes = self._draft.subject, {}

    def _computing(self) -> Iterator[None]:
        """Fills the panes one by one. It may run in another thread, and ends at a newer module."""
        good, panes = self._good, self._panes
        makers: dict[str, Callable[..., str]]
        result = partial(result_of, inputs=self._inputs, recording=self._recording)
        makers = {"result": result, "optimised": optimised}
        for name, make in makers.items():
            if good and good is self._good and name not in panes:
                panes[name] = pane_of(partial(make, good.module, timeout=self._timeout))
                yield

    def _status(self) -> str:
        words = tally(self.findings) if self.findings else "No findings"
        if self._good and not self._draft.is_sound:
            words += ". The graph and the result are of the last good text."
        return words

    def _shown(self) -> dict[str, Any]:
        """What the browser gets."""
        return {
            "status": self._status(),
            "isSound": self._draft.is_sound,
            "hasModule": self._good is not None,
            "findings": list(map(finding_fields, self.findings[:_MOST_FINDINGS])),
            "panes": {name: list(pane) for name, pane in dict(self._panes).items()},
        }

    def _blocks(self) -> Iterator[Block]:
        if (drawn := self._drawn) is not self._picture[0]:
            self._picture = drawn, GraphPicture(partial(Session, drawn)) if drawn else None
        text = self.text.strip("\n")
        yield Code(text, only="text")
        yield _SideBySide(text, self._picture[1])
        yield Heading(self._status(), apart=True, only=None if self.findings else "text")
        yield FindingList(self.findings, apart=True)
        panes = dict(self._panes)
        if "result" in panes:
            yield Section([Code(panes["result"].text)], "Result", is_open=True, apart=True)
        if "optimised" in panes:
            yield Section([Code(panes["optimised"].text)], "Optimised", only="html")
