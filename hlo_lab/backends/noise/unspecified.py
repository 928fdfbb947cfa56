"""Which elements of a run's outputs depend on a choice that XLA leaves to the backend.

Taint says what a choice can reach, but overstates: V diag(w) Vᵀ is tainted by the signs of V, and
does not depend on them. So where it can, each op also gives two other permitted results. An output
may differ only in the ways in which it differs between those samples.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hlo_lab.backends.noise.formats import as_floats
from hlo_lab.backends.noise.unspecified_run import (
    COARSE,
    GROUP,
    Causes,
    Chooser,
    Witness,
    bits_of,
    is_one_group,
)
from hlo_lab.backends.noise.unspecified_sites import Sites
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.reference.dynamic_arrays import DynamicArray
from hlo_lab.backends.reference.places import finding_at
from hlo_lab.backends.reference.plan import Planner
from hlo_lab.backends.reference.run import Prepared
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.result import Run
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Module
from hlo_lab.ir.tuple_tree import flatten
from hlo_lab.ops.choices import Freedom, differs, epsilon
from hlo_lab.ops.custom_calls.bases import phase_of
from hlo_lab.values.dtypes import Array

_MANY = 32
"""So many elements do not agree by chance."""
_NEAR = 0.1
_MARGIN_OF_MANY, _MARGIN_OF_FEW = 4, 64
"""How many times further than the samples an answer may be. Few elements may be near by chance."""

Gap = Callable[[Array, Array, Array], Array]
"""How far each element of one answer is from another, in a respect. It also gets their taint."""


@dataclass
class _Output:
    """One output of one device, in the reference's plain run and with other choices."""

    declared: Array
    taint: Array
    samples: list[Array]
    witnesses: list[Witness]
    """The results of ops that it is, unchanged."""

    def is_free(self) -> Array:
        """The elements of which samples can show nothing."""
        is_coarse = (self.taint & COARSE != 0) & (self.taint & bits_of(Freedom.BASIS) == 0)
        is_free = self.taint & bits_of(Freedom.ANY | Freedom.GENERATOR) != 0
        return np.asarray(is_coarse | is_free)

    def is_only_random(self) -> Array:
        """The elements that depend on the backend's generator, and on no other choice."""
        return np.asarray(self.taint & bits_of(~Freedom(0)) == bits_of(Freedom.GENERATOR))

    def shows_one_generator(self, expected: Array, actual: Array) -> bool:
        """Whether two answers are far nearer to each other than other random bits would be."""
        if not self.taint.shape == expected.shape == actual.shape:
            return False
        at = self.is_only_random() & differs(self.declared, self.samples[0])
        by_bits = _gap(as_floats(self.declared[at]), as_floats(self.samples[0][at]))
        found = _gap(as_floats(expected[at]), as_floats(actual[at]))
        return len(found) >= _MANY and bool(np.mean(found < _NEAR * by_bits) > 0.9)

    def needs_samples(self) -> bool:
        """Whether samples can narrow what the taint allows."""
        return bool(((self.taint != 0) & ~self.is_free()).any())

    def allows(self, expected: Array, actual: Array, noise: Array) -> Array:
        """The elements at which the two answers may both be right."""
        allowed = np.array(self.is_free())
        classes = np.where(allowed, np.uint64(0), self.taint & ~GROUP)
        for taint in np.unique(classes[classes != 0]):
            at = classes == taint
            allowed[at] = self._within_samples(
                at, as_floats(expected[at]), as_floats(actual[at]), noise[at]
            )
        for witness in self.witnesses:
            for answer in (expected, actual):
                if answer.dtype == witness.value.dtype:
                    allowed &= ~witness.is_open | witness.permits(witness.number, answer)
        return allowed

    def _within_samples(self, at: Array, expected: Array, actual: Array, noise: Array) -> Array:
        """For elements with the same causes: what no sample changes, no answer may change."""
        taint, declared = self.taint[at], as_floats(self.declared[at])
        samples = [as_floats(sample[at]) for sample in self.samples]
        allowed = np.ones(len(taint), bool)
        for gap, is_elementwise in _respects(taint[0]):
            gaps = np.max([gap(declared, sample, taint) for sample in samples], 0)
            spread = gaps.max()
            is_many = np.count_nonzero(gaps >= _NEAR * spread) >= _MANY
            margin = _MARGIN_OF_MANY if is_many else _MARGIN_OF_FEW
            slack = noise if is_elementwise else noise.max()
            allowed &= gap(expected, actual, taint) <= slack + margin * spread
        return allowed


def _respects(taint: np.uint64) -> Iterator[tuple[Gap, bool]]:
    """The respects in which answers may agree though they differ, and if each is by element."""
    has_phase, has_order = (bool(taint & bits_of(x)) for x in (Freedom.PHASE, Freedom.ORDER))
    yield (lambda x, y, _: _gap(x, y)), True
    if has_phase:
        yield _gap_up_to_phase, True
    if has_order:
        for part in (np.real, np.imag, np.abs):
            yield (lambda x, y, taint, part=part: _gap_up_to_order(part(x), part(y), taint)), False  # type: ignore[misc]


def _gap(x: Array, y: Array) -> Array:
    return np.where(differs(x, y), np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf), 0.0)


def _gap_up_to_phase(x: Array, y: Array, taint: Array) -> Array:
    """What depends on one vector has one sign or phase. Anything else may have its own."""
    _, groups = np.unique(taint, return_inverse=True)
    products = np.nan_to_num(x.conj() * y, posinf=0, neginf=0)
    sums = np.zeros(groups.max() + 1, products.dtype)
    np.add.at(sums, groups, products)
    turned = _largest_in_group(_gap(x * phase_of(sums)[groups], y), taint)
    return np.where(is_one_group(taint), turned, _gap(abs(x), abs(y)))


def _gap_up_to_order(x: Array, y: Array, taint: Array) -> Array:
    """Elements may trade places within their group."""
    first, second = np.lexsort((x, taint)), np.lexsort((y, taint))
    gaps = np.empty(len(x))
    gaps[second] = _gap(x[first], y[second])
    return _largest_in_group(gaps, taint)


def _largest_in_group(gaps: Array, taint: Array) -> Array:
    """If a group is wrong, there is no telling which of its elements are."""
    _, groups = np.unique(taint, return_inverse=True)
    largest = np.zeros(groups.max() + 1)
    np.maximum.at(largest, groups, gaps)
    return np.asarray(largest[groups])


@dataclass
class Unspecified:
    """The choices that arose in one run, and the outputs that they reach."""

    runs: int = 0
    """How many runs of the reference it took."""
    _outputs: dict[tuple[int, int], _Output] = field(default_factory=dict)
    _findings: Sequence[tuple[np.uint64, Finding]] = ()
    _one_generator: dict[tuple[Run, Run], bool] = field(default_factory=dict)

    def allows(
        self,
        device: int,
        output: int,
        expected: Array,
        actual: Array,
        noise: Array | None = None,
        runs: tuple[Run, Run] | None = None,
    ) -> Array | None:
        """The elements at which these two answers may both be right, or None if no choice counts.

        `noise` is how far rounding may move each element, beside the choices. `runs` are those that
        gave the answers: if their outputs show that they drew the same random bits, those excuse
        nothing.
        """
        found = self._outputs.get((device, output))
        if found is None or not found.taint.shape == expected.shape == actual.shape:
            return None
        with np.errstate(all="ignore"):
            if noise is None:
                sizes = np.abs(as_floats(expected))
                eps = max(epsilon(expected.dtype), epsilon(actual.dtype))
                noise = np.asarray(np.sqrt(eps) * sizes[np.isfinite(sizes)].max(initial=0))
            allowed = found.allows(expected, actual, np.broadcast_to(noise, expected.shape))
            if runs and found.is_only_random().any() and self._have_one_generator(runs):
                return np.asarray(allowed & ~found.is_only_random())
            return allowed

    def _have_one_generator(self, runs: tuple[Run, Run]) -> bool:
        if runs not in self._one_generator:
            self._one_generator[runs] = any(
                found.shows_one_generator(
                    *(
                        np.asarray(x.per_device[min(device, len(x.per_device) - 1)][output])
                        for x in runs
                    )
                )
                for (device, output), found in self._outputs.items()
            )
        return self._one_generator[runs]

    def causes(self, device: int, output: int) -> tuple[Finding, ...]:
        """The ops with no single answer that reach an output."""
        found = self._outputs.get((device, output))
        taint = np.bitwise_or.reduce(found.taint, None) if found else np.uint64(0)
        return tuple(finding for bit, finding in self._findings if taint & bit)


def may_be_unspecified(module: Module) -> bool:
    """Whether a module has an op that leaves a choice on some values. It needs no inputs."""
    return module.is_dynamic or any(True for _ in Sites(module))


def find_unspecified(
    module: Module, inputs: object, options: RunOptions, declared: Run
) -> Unspecified:
    """Finds the choices that arise on these inputs. `declared` is the reference's plain run.

    Raises `HloLabError` if the reference cannot run the module.
    """
    on = Reference(devices=len(declared.per_device))
    prepared = Prepared(module, inputs, on, options, Deadline(options.timeout))
    search = _Search(prepared, declared)
    try:
        outputs = search.run(0)
    except BackendError:
        # Another choice can keep a loop from ending. Then the taint has to do by itself.
        outputs = search.run(None)
    if any(output.needs_samples() for output in outputs.values()):
        try:
            _merge(outputs, search.run(1))
        except BackendError:
            _merge(outputs, {})
    findings = []
    for cause in search.causes.found.values():
        code = f"unspecified.{cause.kind}"
        finding = finding_at(module, cause.place, code, cause.what, "note", cause.calls)
        findings.append((cause.bit, replace(finding, advice=cause.advice)))
    return Unspecified(search.runs, outputs, findings)


class _Search:
    """Runs a module with other choices, and keeps the outputs that they reach."""

    def __init__(self, prepared: Prepared, declared: Run) -> None:
        self._prepared, self._declared = prepared, declared
        self._planner = Planner(prepared.module, keeps_dead=False)
        self._sites = {id(site.instruction): site for site in Sites(prepared.module)}
        self.causes, self.runs = Causes(), 0

    def run(self, sample: int | None) -> dict[tuple[int, int], _Output]:
        """The tainted outputs of one run, by device and number."""
        self.runs += 1
        setting = self._prepared.setting(self._planner)
        setting.is_dynamic = True
        devices = [
            Chooser(setting, device, self._sites, self.causes, sample)
            for device in range(self._prepared.devices)
        ]
        found = {}
        for device, result in enumerate(self._prepared.run(setting, devices)):
            pairs = zip(flatten(result), self._declared.per_device[device], strict=True)
            for number, (leaf, declared) in enumerate(pairs):
                if not isinstance(leaf, DynamicArray) or leaf.taint is None or declared is None:
                    continue
                if leaf.data.shape == declared.shape:
                    taint = np.broadcast_to(leaf.taint, declared.shape)
                    witnesses = [x for x in devices[device].witnesses.values() if _is(x, leaf)]
                    found[device, number] = _Output(declared, taint, [leaf.data], witnesses)
        return found


def _is(witness: Witness, leaf: DynamicArray) -> bool:
    """Whether an output is an op's result itself."""
    value, taint = witness.value, np.asarray(leaf.taint)
    if (value.shape, value.dtype) != (leaf.data.shape, leaf.data.dtype) or (taint & COARSE).any():
        return False
    return bool(
        ((taint & witness.bit != 0) == witness.is_open).all()
        and not differs(value, leaf.data).any()
    )


def _merge(outputs: dict[Any, _Output], second: dict[Any, _Output]) -> None:
    """Adds the second sample. Where there is none, the taint alone counts."""
    for key, output in outputs.items():
        if other := second.get(key):
            output.samples += other.samples
            output.taint = output.taint | other.taint & ~GROUP
        else:
            output.taint = np.where(output.taint != 0, output.taint | bits_of(Freedom.ANY), 0)
