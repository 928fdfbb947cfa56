"""Turns the marks on a run's outputs into findings: the causes in full, and the rest as notes."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.reference.nans.causes import Cause, recognise
from hlo_lab.backends.reference.nans.cures import cure
from hlo_lab.backends.reference.nans.elements import inputs_of, largest_term
from hlo_lab.backends.reference.nans.ledger import Ledger
from hlo_lab.backends.reference.nans.origins import SHARED_BIT, Kind, Link, Site, number
from hlo_lab.backends.reference.nans.replay import Element, History, Inspect
from hlo_lab.backends.reference.places import Calls, Iteration, finding_at, origin_at, own_place
from hlo_lab.backends.reference.plan import Place
from hlo_lab.ir import origins
from hlo_lab.ir.diagnostics import Finding, Severity
from hlo_lab.ir.frames import Source
from hlo_lab.ir.signature import output_name
from hlo_lab.ir.wording import count, file_and_line, listing, printable, shorten
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array

_MOST_FOLLOWED = 64
"""Of the origins that one output leads to."""
_MOST_WARNINGS = 3
_MOST_NOTES = 3
_MOST_STEPS = 6
_WIDTH = 100
_COMPARES = re.compile(r"(?<!-)>|<|[=!]=|\b(?:greater|less|equal|not_equal|[gl][te])\w{0,6}\(")
_MADE = (Kind.NAN, Kind.INF)
_SHOWN_BY_OPERANDS = ("negative", "division", "log(0)")
_DEEPER = ("narrow overflow", "divergence", "eps", "sqrt(0)", "pow(0)")
"""Causes whose cure is better than that of the product that let the value through."""


@dataclass(frozen=True, slots=True, repr=False)
class ChainFinding(Finding):
    """A finding about a NaN or an infinity, with the steps that led to it and a cure."""

    steps: tuple[str, ...] = ()
    """Each has a row for its Python line, if it has one, and a row for what happened there."""

    @property
    def _context(self) -> str:
        steps = []
        for n, step in enumerate(self.steps, 1):
            first, *rest = step.split("\n")
            steps += [_wrapped(first, f"    {n}. "), *(_wrapped(x, " " * 7) for x in rest)]
        own = Finding._context.fget(self)  # type: ignore[attr-defined]
        return printable("\n".join(filter(None, [own, *steps])))

    def __repr__(self) -> str:
        advice = self.advice and _wrapped(self.advice, "    Try: ")
        return "\n".join(filter(None, [self.headline, self._context, advice]))


def _wrapped(text: str, lead: str) -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


@dataclass
class _Story:
    """How one NaN or infinity came about, and where it went."""

    chain: list[Link]
    outputs: set[int] = field(default_factory=set)

    @property
    def made(self) -> Link:
        """The first link that made a NaN, or else the first that made an infinity."""
        first = next((link for link in self.chain if link.kind is Kind.NAN), None)
        return first or next((x for x in self.chain if x.kind is Kind.INF), self.chain[0])

    @property
    def decision(self) -> Link | None:
        return self.chain[-1] if self.chain[-1].kind is Kind.DECIDED else None

    @property
    def told(self) -> list[Link]:
        """The links worth telling."""
        links = [x for x in self.chain if x.kind not in (Kind.TESTED, Kind.FILL)] or self.chain
        return links[:_MOST_STEPS]


class _Seen(NamedTuple):
    """What a second run showed of a link."""

    call: str = ""
    """The op with its operands' values: `log(-2)`."""
    names: str = ""
    value: str = ""
    cause: Cause | None = None
    element_type: str = ""


class Report(NamedTuple):
    """The findings about NaN and infinity, each with the run of its instruction."""

    findings: dict[Finding, int]
    first_nan: Finding | None
    first_inf: Finding | None


def report(
    ledger: Ledger,
    outputs: Sequence[Sequence[Array | None]] | None,
    replay: Callable[[Sequence[Link], Inspect], None],
) -> Report:
    """`outputs` are those of each device, or None if the run failed."""
    if not ledger.sites:
        return Report({}, None, None)
    return _Reporter(ledger, outputs).report(replay)


class _Reporter:
    """Words the findings of one run."""

    def __init__(self, ledger: Ledger, outputs: Sequence[Sequence[Array | None]] | None) -> None:
        self._ledger, self._module, self._outputs = ledger, ledger.module, outputs
        self._seen: dict[Link, _Seen] = {}
        self._bits: dict[int, int] = {}
        """For each output, the bits of the sites that are causes of it."""

    def report(self, replay: Callable[[Sequence[Link], Inspect], None]) -> Report:
        stories = self._stories() if self._outputs is not None else self._before_failure()
        alarms = self._one_for_each_line([x for x in stories if self._is_alarm(x)])
        replay([link for story in alarms for link in story.told], self._inspect)

        found: dict[Finding, int] = {}
        firsts: dict[Kind, Finding] = {}
        for story in alarms:
            finding = self._warning(story)
            if story.made.kind is Kind.INF and finding.advice in {
                x.advice for x in found if x.advice
            }:
                finding = self._finding(story.made, self._in_brief(story), "note")
            found[finding] = story.made.origin.run
            firsts.setdefault(Kind.INF if story.made.kind is Kind.INF else Kind.NAN, finding)
        told = {link.origin.site for story in alarms for link in story.chain}
        for story in alarms[:1] if Kind.INF not in firsts else ():
            for link in [x for x in story.chain if x.kind is Kind.INF][:1]:
                note = self._finding(
                    link, f"{self._event(link, with_names=False)}. That leads to the NaN", "note"
                )
                found[firsts.setdefault(Kind.INF, note)] = link.origin.run
        for note, link in islice(self._written_outputs(), 1):
            found[note] = link.origin.run
            firsts.setdefault(Kind.INF, note)
        found |= self._notes(told, stories)
        return Report(found, firsts.get(Kind.NAN), firsts.get(Kind.INF))

    def _stories(self) -> list[_Story]:
        """One for each site that is the earliest cause of some element of an output."""
        book = self._ledger.origins
        marked: dict[int, set[int]] = {}
        for leaves in self._ledger.outputs.values():
            for output, marks in enumerate(leaves):
                if marks.sites is not None:
                    bits = int(np.bitwise_or.reduce(marks.sites, None))
                    self._bits[output] = self._bits.get(output, 0) | bits
                for labels in (marks.origin, marks.decision):
                    for mark in (
                        () if labels is None else islice(book.distinct(labels), _MOST_FOLLOWED)
                    ):
                        marked.setdefault(mark, set()).add(output)
        stories: dict[tuple[Site, Site | None], _Story] = {}
        for mark in sorted(marked, reverse=True):
            story = _Story(book.chain(book.link(mark)))
            if story.chain[-1].kind not in (Kind.TESTED, Kind.MASK):
                key = story.made.origin.site, story.decision and story.decision.origin.site
                stories.setdefault(key, story).outputs |= marked[mark]
        for (site, decider), story in stories.items():
            if site.bit != SHARED_BIT and not decider:
                story.outputs |= self._reached_by(site)
        return sorted(
            stories.values(),
            key=lambda x: (bool(x.decision), x.made.kind is Kind.INF, x.made.origin.start),
        )

    def _reached_by(self, site: Site) -> set[int]:
        return {output for output, bits in self._bits.items() if bits & site.bit}

    def _before_failure(self) -> list[_Story]:
        """With no outputs, the NaN that was handled last is the likeliest to matter."""
        book, mark = self._ledger.origins, self._ledger.latest_nan
        sites = self._ledger.sites.values()
        links = [book.link(mark)] if mark else [x.first for x in sites if x.kind in _MADE]
        return [_Story(book.chain(link)) for link in links[:1] if link]

    def _is_alarm(self, story: _Story) -> bool:
        """A solver rejects a bad step by comparing, so a library's comparison is no alarm."""
        if not (link := story.decision) or link.origin.site.place[1].opcode != "compare":
            return True
        if code := self._module.code_at(self._source(link)):
            return bool(_COMPARES.search(code.partition("#")[0]))
        leaves = leaves_of(tuple(self._outputs[0])) if self._outputs else ()
        return any(
            x is not None and x.dtype.kind in "biu"
            for n, x in enumerate(leaves)
            if n in story.outputs
        )

    def _one_for_each_line(self, stories: list[_Story]) -> list[_Story]:
        """A few stories that start at different lines, for NaN and for infinity each."""
        chosen: dict[object, _Story] = {}
        for story in stories:
            site = self._root(story).origin.site
            is_inf = story.made.kind is Kind.INF
            key = is_inf, self._origin(site.place, site.calls).source or site
            if key in chosen and bool(chosen[key].decision) == bool(story.decision):
                chosen[key].outputs |= story.outputs
            elif (
                key not in chosen
                and sum((x.made.kind is Kind.INF) == is_inf for x in chosen.values())
                < _MOST_WARNINGS
            ):
                chosen[key] = story
        return list(chosen.values())

    def _root(self, story: _Story) -> Link:
        """The link at which things first went wrong. Writing or giving an infinity is not wrong."""
        return next((link for link in story.chain if link.kind in _MADE), story.made)

    def _inspect(self, link: Link, element: Element, history: History) -> None:
        with np.errstate(all="ignore"):
            operands = inputs_of(element)
            cause = recognise(element, history) if link.kind >= Kind.INF and element.op else None
        if cause and element.opcode == "select":
            operands = []  # They are the library's own, and the cause says more.
        values = [number(x.value) for x in operands]
        call = f"{element.opcode}({listing(values)})" if values else ""
        if values and element.terms:
            is_clash = link.kind is Kind.NAN and not np.isnan(np.prod([x.value for x in operands]))
            term = " * ".join(values) + (", and an infinity of the other sign" if is_clash else "")
            call = f"its terms include {term}"
        elif element.terms and (operands := largest_term(element)):
            call = f"its largest term is {' * '.join(number(x.value) for x in operands)}"
        names = dict.fromkeys(f"{x.name} = {number(x.value)}" for x in operands if x.name)
        value = number(element.value)
        self._seen[link] = _Seen(call, " and ".join(names), value, cause, element.element_type)

    def _cause_at(self, link: Link) -> Cause | None:
        return self._seen.get(link, _Seen()).cause

    def _cause(self, story: _Story) -> Cause | None:
        """A later step explains more than the first only if it is what let the value through."""
        causes, root = list(map(self._cause_at, story.told)), self._cause_at(self._root(story))
        for name in ("where", "masked row", "infinite factor", "0 * log(0)", "mask by product"):
            if found := next((x for x in causes if x and x.name == name), None):
                if not root or root is found or root.name in _SHOWN_BY_OPERANDS:
                    return found
                is_deeper = root.name in _DEEPER and name not in ("where", "masked row")
                cured = root if is_deeper or root.name == "index" else found
                return cured._replace(sentence=f"{root.sentence}. {found.sentence}")
        if not root and story.chain[0].kind is Kind.FILL:
            return Cause("", "The NaN is a constant, which the program writes or a compiler folded")
        if root or (first := story.chain[0]).kind is not Kind.MASK:
            return root
        if first.origin.site.place[1].opcode == "parameter":
            name = self._path(first) or self._name(first)
            return Cause("infinite input", f"The infinity is given in {name}")
        where = self._line(first)
        sentence = f"An infinity that is written{where and ' at ' + where}, as a mask is, is used"
        return Cause("mask in use", f"{sentence} as a number")

    def _warning(self, story: _Story) -> Finding:
        made, root, cause = story.made, self._root(story), self._cause(story)
        told = [x for x in story.told if x.kind is not Kind.TIMES_ZERO or self._cause_at(x)]
        steps = tuple(map(self._step, told)) if len(told) > 1 else ()
        sentences = [self._event(made, with_names=not steps)]
        if root != made:
            where = self._line(root) if self._line(root) != self._line(made) else ""
            name = self._name(root)
            name = "an earlier run of it" if name == self._name(made) else name
            sentences.append(f"The infinity comes from {name}{where and ' at ' + where}")
        if cause:
            sentences.append(cause.sentence)
        elif root not in self._seen:
            sentences.append(
                "A second run did not get to its operands. If time ran out, raise timeout="
            )
        sentences.append(self._fate(story))
        finding = self._finding(made, ". ".join(sentences), "warning")

        source = (cause and cause.source) or self._source(root)
        if cause and not cause.source and self._is_data(root):
            source = next((self._source(x) for x in story.told if self._cause_at(x)), source)
        key = cause.name if cause else "input" if self._is_data(root) else ""
        advice = key and cure(key, self._module, self._seen.get(root, _Seen()).element_type)
        finding = replace(finding, source=source or finding.source)
        finding = replace(self._module.quoting(finding), advice=advice)
        own = {x.name: getattr(finding, x.name) for x in fields(finding)}
        return ChainFinding(**own, steps=steps)

    def _in_brief(self, story: _Story) -> str:
        return f"{self._event(story.made, with_names=False)}. {self._fate(story)}"

    def _fate(self, story: _Story) -> str:
        if self._outputs is None:
            return "The run failed later, so it is not known what this would have reached"
        outputs = self._named(story.outputs)
        if not (link := story.decision):
            return f"It reaches {outputs}"
        where = self._line(link)
        return (
            f"No output shows it, but it decides {outputs}, through {self._name(link)}"
            f"{where and ' at ' + where}"
        )

    def _notes(self, told: set[Site], stories: list[_Story]) -> Iterator[tuple[Finding, int]]:
        """A note for each other line that made one. The last of a kind stands for the rest."""
        fates = {link.origin.site: story for story in stories[::-1] for link in story.chain}
        lines = {(x.kind, self._origin(x.place, x.calls).source or x) for x in told}
        groups: dict[tuple[Kind, bool], dict[object, Site]] = {}
        for site in self._ledger.sites.values():
            line = self._origin(site.place, site.calls).source or site if site.bit else None
            if line and (site.kind, line) not in lines and not self._is_unused_fill(site, fates):
                reaches = site in fates or bool(self._reached_by(site))
                groups.setdefault((site.kind, reaches), {}).setdefault(line, site)
        for (_, reaches), by_line in sorted(groups.items(), key=lambda pair: not pair[0][1]):
            sites = list(by_line.values())
            most = 1 if reaches else _MOST_NOTES
            for site in sites[:most]:
                assert site.first
                fate = "It reaches no output"
                if site in fates:
                    fate = self._fate(fates[site])
                elif reaches:
                    verb = "may reach" if site.bit == SHARED_BIT else "reaches"
                    outputs = self._named(self._reached_by(site))
                    fate = f"It {verb} {outputs} too, together with an earlier one"
                if site is sites[:most][-1] and (rest := sites[most:]):
                    places = [self._line(x.first) or self._name(x.first) for x in rest if x.first]
                    fate += f". So it is with {len(rest):,} more: {listing(places, 4)}"
                message = f"{self._event(site.first)}. {fate}"
                yield self._finding(site.first, message, "note"), site.first.origin.run

    def _written_outputs(self) -> Iterator[tuple[Finding, Link]]:
        """A note for each scalar output that is a written infinity. A loss is no mask."""
        for n, marks in enumerate(self._ledger.outputs.get(0, ()) if self._outputs else ()):
            if (origin := marks.origin) is None or origin.size > 1:
                continue
            link = self._ledger.origins.link(int(origin.max()))
            if link.kind is Kind.MASK and link.origin.site.place[1].opcode == "constant":
                message = f"holds an infinity, as a mask does. It reaches {self._named({n})}"
                yield self._finding(link, message, "note"), link

    def _is_unused_fill(self, site: Site, fates: dict[Site, _Story]) -> bool:
        """Whether a written NaN was put among data and taken out again, as padding is."""
        assert site.first
        chain = self._ledger.origins.chain(site.first)
        is_fill = site.place[1].opcode == "select" or any(x.kind is Kind.FILL for x in chain)
        return is_fill and site not in fates and not self._reached_by(site)

    def _event(self, link: Link, *, with_names: bool = True) -> str:
        """What an instruction did, as the rest of a sentence that starts with its name."""
        origin, seen = link.origin, self._seen.get(link, _Seen())
        site = origin.site
        noun = "infinity" if site.kind in (Kind.INF, Kind.MASK) else "NaN"
        verb = {"parameter": "comes with", "constant": "holds"}.get(site.place[1].opcode, "makes")
        words = f"{verb} {noun}"
        if path := self._path(link):
            words = f"is {path}, which {words}"
        if origin.shape:
            share = f"{origin.count:,} of {count(int(np.prod(origin.shape)), 'element')}"
            which = "first" if link == site.first else "among them that"
            words += f" in {share}, {which} at {list(link.coordinates)}"
        call = site.call if link == site.first and link not in self._seen else seen.call
        words += f": {call}" if call else ""
        words += f", where {seen.names}" if seen.names and with_names else ""
        when = self._when(link)
        if site.times > 1:
            assert site.first
            loops = site.first.origin.loops
            is_later = len(loops) == 1 and loops != origin.loops
            since = f", first in iteration {loops[0].number:,}" if is_later else ""
            when.append(f"{site.times:,} times in all{since}")
        return f"{words} ({'; '.join(when)})" if when else words

    def _step(self, link: Link) -> str:
        seen, site = self._seen.get(link, _Seen()), link.origin.site
        verbs = {
            Kind.MASK: f"{'holds' if site.place[1].opcode == 'constant' else 'comes with'} "
            + (seen.value or "an infinity"),
            Kind.INF: f"makes {seen.value or 'an infinity'}",
            Kind.TIMES_ZERO: "keeps the NaN, though it multiplies it by 0",
            Kind.DECIDED: f"turns the NaN into {seen.value or 'a number'}",
        }
        verb = "comes with NaN" if self._is_data(link) else "makes NaN"
        words = f"{self._path(link) or self._name(link)} {verbs.get(site.kind, verb)}"
        words += f": {seen.call}" if seen.call else ""
        words += f", where {seen.names}" if seen.names else ""
        if when := self._when(link):
            words += f" ({'; '.join(when)})"
        source = self._origin(site.place, site.calls).source
        code = shorten(self._module.code_at(source), 80)
        return f"{file_and_line(source)}: {code}\n{words}" if source else words

    def _when(self, link: Link) -> list[str]:
        site, devices = link.origin.site, self._ledger.devices
        words = []
        if site.place[1].opcode not in ("parameter", "constant"):
            if self._origin(site.place, site.calls).is_backward:
                words.append("in the backward pass")
            elif self._has_backward_pass:
                words.append("in the forward pass")
            if frame := self._library_frame(site):
                words.append(f"inside {frame}")
        words += map(self._iteration, link.origin.loops)
        if devices > 1 and not self._is_data(link) and site.kind is not Kind.MASK:
            others = len(site.devices) - 1
            words.append(
                f"on device {link.origin.device}" + (f" and {others} more" if others else "")
            )
        elif devices > 1 and site.place[1].opcode == "parameter":
            words.append(f"on device {link.origin.device}")
        return words

    def _library_frame(self, site: Site) -> str:
        """The line of an installed library that the user's line led to."""
        origin = self._origin(site.place, site.calls)
        frame = origin.stack[0] if origin.stack and origin.stack[0] != origin.source else ""
        _, found, path = str(frame).replace("\\", "/").rpartition("-packages/")
        return shorten(path, 80) if found and not path.startswith(("jax/", "jaxlib/")) else ""

    @cached_property
    def _has_backward_pass(self) -> bool:
        return any(self._module.origins.own(op).is_backward for op in self._module.instructions)

    def _iteration(self, iteration: Iteration) -> str:
        loop, at = iteration
        origin = self._origin(loop.place, loop.calls)
        name = own_place(self._module, loop.place)[1].name
        which = f"the loop at {file_and_line(origin.source)}" if origin.source else name
        if not at:
            return f"before the first iteration of {which}"
        words = f"in iteration {at:,} of {loop.iterations:,} of {which}"
        if origin.is_backward and self._outputs is not None:
            words += f", which undoes iteration {loop.iterations - at + 1:,}"
        return words

    def _finding(self, link: Link, message: str, severity: Severity) -> Finding:
        site = link.origin.site
        code = "trace.inf" if site.kind in (Kind.INF, Kind.MASK) else "trace.nan"
        code = "trace.input" if site.place[1].opcode == "parameter" else code
        finding = finding_at(self._module, site.place, code, "", severity, site.calls)
        return replace(finding, message=f"{self._name(link)} {message}")

    def _origin(self, place: Place, calls: Calls) -> origins.Origin:
        return origin_at(self._module, place, calls)

    def _name(self, link: Link) -> str:
        return own_place(self._module, link.origin.site.place)[1].name

    def _source(self, link: Link) -> Source | None:
        return self._origin(link.origin.site.place, link.origin.site.calls).source

    def _line(self, link: Link) -> str:
        return file_and_line(self._source(link))

    def _is_data(self, link: Link) -> bool:
        return link.kind is Kind.NAN and link.origin.site.place[1].opcode in (
            "parameter",
            "constant",
        )

    def _path(self, link: Link) -> str | None:
        instruction = link.origin.site.place[1]
        is_input = instruction.opcode == "parameter"
        return self._module.input_paths[int(instruction.literal)] if is_input else None

    def _named(self, outputs: set[int]) -> str:
        paths = self._module.output_paths
        names = [output_name(paths[n] if n < len(paths) else None, n) for n in sorted(outputs)]
        return "the result" if names == ["result"] else listing(names, 4)
