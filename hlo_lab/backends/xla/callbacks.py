"""A module's Python callbacks on XLA: their form in the program, and their answers in a run."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

from hlo_lab.backends.callbacks import Host, Site, sites_of
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Module
from hlo_lab.ops.faults import CallbackFailed
from hlo_lab.ops.numerics import zeros
from hlo_lab.transforms.callbacks import for_jaxlib, resultless_callback
from hlo_lab.transforms.driver import Rewritten, rewrite
from hlo_lab.values.dtypes import Value

_MOST_KEPT_INDEX = 2**14


@dataclass(frozen=True)
class Callbacks:
    """The callbacks of a program, by the index that XLA knows each by."""

    sites: Mapping[int, Site] = field(default_factory=dict)
    device_opcodes: Mapping[int, str] = field(default_factory=dict)
    """For those that are told which device calls, the opcode of that last operand."""

    @property
    def count(self) -> int:
        """How many functions XLA needs."""
        return max(self.sites, default=-1) + 1


def adapt_callbacks(
    module: Module, platform: str, devices: int, is_global: bool, source: Module
) -> tuple[Rewritten, Callbacks]:
    """Gives each callback an index of its own, and the form that the platform calls.

    `source` is the module before its shardings were removed. Of the changes, only those that the
    user should know of are listed.
    """
    sites = list(sites_of(module))
    if not sites:
        return Rewritten(module, ()), Callbacks()
    if platform == "tpu":
        return without_callbacks(module, 'from a TPU. Run it with on="cpu"'), Callbacks()
    # An index stays where it can, since the user sees it again in the optimised module.
    usable = [x.op.index for x in sites if x.op.index is not None and x.op.index < _MOST_KEPT_INDEX]
    unused = itertools.count(max([len(module.callbacks), *(index + 1 for index in usable)]))
    free, numbered = set(usable), {}
    for site in sites:
        index = (
            site.op.index if site.op.index is not None and site.op.index in free else next(unused)
        )
        free.discard(index)
        numbered[index] = site
    # A recording is kept for each device, and XLA does not say which one is calling.
    on_one = {x.op.key for x in sites_of(source) if is_global and x.op.partition is not None}
    opcodes = {
        index: "partition-id" if is_global else "replica-id"
        for index, (_, _, op) in numbered.items()
        if devices > 1 and op.is_effect and (op.results or op.is_ordered) and op.key not in on_one
    }
    numbers = {(x.owner.name, x.instruction.name): index for index, x in numbered.items()}
    done = rewrite(module, [for_jaxlib("cpu" if platform == "cpu" else "gpu", numbers, opcodes)])
    return Rewritten(done.module, (), done.refusals), Callbacks(numbered, opcodes)


def without_callbacks(module: Module, where: str) -> Rewritten:
    """Drops the callbacks with no result, and refuses the others. `where` ends that message."""
    done = rewrite(module, [resultless_callback])
    why = f"is a Python callback, which hlo-lab cannot call {where}"
    refusals = tuple(
        module.finding(owner, instruction, "run.callback", f"{instruction.name} {why}")
        for owner, instruction, op in sites_of(module)
        if op.results
    )
    return Rewritten(done.module, done.changes, refusals)


class Answers:
    """Answers XLA's calls during one run. After one has failed, no function is called again."""

    def __init__(self, host: Host, callbacks: Callbacks) -> None:
        self._host, self._callbacks = host, callbacks
        self._launch = 0
        self.left_out = [
            (index, len(list(site.op.shape.leaves())))
            for index, site in callbacks.sites.items()
            if host.leaves_out(site)
        ]
        """The index of each callback that need not be passed on, and its number of tokens."""
        self.failure: BackendError | None = None
        self.running: Site | None = None
        """The callback whose function has not returned yet."""

    def __call__(self, index: int, launch: int, operands: list[Value]) -> list[Value]:
        """The leaves of a callback's result. They are zeros once there is a `failure`."""
        site = self._callbacks.sites[index]
        if launch != self._launch:
            self._launch = launch
            self._host.restart()
        arrays = [operand for operand in operands if operand is not None]
        device = int(arrays.pop()) if index in self._callbacks.device_opcodes else 0
        results = None
        if self.failure is None:
            self.running = site
            try:
                results = self._host.call(site, arrays, device)
            except CallbackFailed as failure:
                self.failure = self._host.error(site, failure)
            finally:
                self.running = None
        remaining = iter(map(zeros, site.op.results) if results is None else results)
        return [None if leaf.is_token else next(remaining) for leaf in site.op.shape.leaves()]
