"""The size of the timeline of a million events, and whether detail returns on zoom."""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from profile_ops import recorded, repeated
from timing import median_ratio, seconds

import hlo_lab as hl
from hlo_lab.tools.profile.result import Profile

MOST_BYTES, ZOOMED_EVENTS = 5_000_000, 1_000


def jittered(profile: Profile) -> Profile:
    """Exact repeats would compress too well, so each gap between two times is scaled at random."""
    (trace,) = profile._recording.traces
    times, places = np.unique([trace.start, trace.start + trace.duration], return_inverse=True)
    gaps = np.diff(times, prepend=times[0]) * np.random.default_rng(0).uniform(0.5, 1.5, len(times))
    start, end = np.cumsum(gaps).astype(np.int64)[places]
    shaken = replace(trace, start=start, duration=end - start)
    return Profile(replace(profile._recording, traces=[shaken]))


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long.xplane.pb")
        path.write_bytes(repeated(recorded(folder)))
        profile = jittered(hl.load_profile(path))
        events, figure = profile.events, profile.timeline()
        starts, ends = events["start_seconds"], events["start_seconds"] + events["seconds"]
        start, end = np.sort(starts)[len(events) // 2 + np.array([0, ZOOMED_EVENTS])] + 5e-10
        zoomed = figure._spans.bars(start, end)
        sizes = {
            "the figure": len(figure.to_json()),
            "the answer to a zoom": len(json.dumps(zoomed)),
            "the saved dashboard, plotly.js and graph included": (
                profile.save(Path(folder, "long.html")).stat().st_size
            ),
        }
        ratio = median_ratio(
            lambda: seconds(profile.timeline), lambda: seconds(lambda: hl.load_profile(path).ops), 3
        )
    inside = int(((starts <= end) & (ends >= start)).sum())
    print(f"{len(events):,} events in {len(figure.data[0].x):,} bars")
    print(f"a zoom to {inside:,} events gives {len(zoomed['counts']):,} bars")
    for name, size in sizes.items():
        print(f"{name}: {size / 1e6:.2f} MB")
    print(f"the timeline takes {ratio:.2f} times as long as reading the file to .ops")
    return int(max(sizes.values()) > MOST_BYTES or zoomed["counts"] != [1] * inside)


if __name__ == "__main__":
    sys.exit(main())
