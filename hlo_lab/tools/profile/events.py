"""The table of events: every host's, on one clock."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hlo_lab.inputs.protos.columns import Integers
from hlo_lab.report.tables import with_origin
from hlo_lab.tools.profile.attribution import Attributed, attribute
from hlo_lab.tools.profile.nesting import Mask
from hlo_lab.tools.profile.programs import Programs
from hlo_lab.tools.profile.roles import Kind, Role
from hlo_lab.tools.profile.trace import LATEST_PS, Trace

_LONGEST_SKEW_NS = 86_400 * 10**9


@dataclass(frozen=True, eq=False)
class Events(Attributed):
    @classmethod
    def of(cls, traces: Sequence[Trace]) -> "Events":
        kinds: list[Kind] = []
        lanes: list[str] = []
        parts = []
        for trace in traces:
            own = attribute(trace)
            skew = trace.origin_ns - traces[0].origin_ns
            start = own.start + (skew if abs(skew) < _LONGEST_SKEW_NS else -own.start.min())
            numbers = own.kind + len(kinds), own.lane + len(lanes)
            times = start, own.duration, own.own, own.overlap
            parts.append((*numbers, *times, own.depth, own.is_first))
            host = f"{trace.host}/" if traces[1:] else ""
            kinds += [kind._replace(device=host + kind.device) for kind in own.kinds]
            lanes += own.lanes
        return cls(kinds, lanes, *(np.concatenate(column) for column in zip(*parts, strict=True)))

    def having(self, *roles: Role) -> Mask:
        return np.array([kind.role in roles for kind in self.kinds], bool)[self.kind]

    def to_frame(self, programs: Programs) -> pd.DataFrame:
        kinds, kind = self.kinds, self.kind
        modules = [programs.name_of(shared.program) if shared.is_in_program else None for shared in kinds]
        # A TPU names an event by the whole text of its instruction.
        names = [shared.op if shared.op and shared.role != Role.STREAM else shared.label.name for shared in kinds]
        columns = {
            "device": _categories([shared.device for shared in kinds], kind),
            "lane": _categories(self.lanes, self.lane),
            "name": _categories(names, kind),
            "start_seconds": (self.start - self.start.min(initial=LATEST_PS)) / 1e9,
            "seconds": self.duration / 1e9,
            "self_seconds": self.own / 1e9,
            "depth": self.depth,
            "module": _categories(modules, kind),
            "instruction": _categories([shared.op or None for shared in kinds], kind),
        }
        return with_origin(pd.DataFrame(columns, copy=False))


def _categories(values: Sequence[str | None], rows: Integers) -> "pd.Categorical":
    codes, distinct = pd.factorize(np.array(values, object))
    is_used = np.bincount(codes[rows] + 1, minlength=len(distinct) + 1)[1:] > 0
    kept = np.append(np.cumsum(is_used) - 1, -1)
    return pd.Categorical.from_codes(kept[codes][rows], pd.Index(distinct[is_used].tolist()))
