"""Finds the profile in a file or a log folder, and hands each host's file to its reader."""

import os
import re
from dataclasses import replace
from pathlib import Path

from hlo_lab.inputs import formats
from hlo_lab.inputs.files import decode, decompress, folder_at, is_inside, read_file
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, did_you_mean, listing, shorten
from hlo_lab.tools.profile.chrome import read_chrome
from hlo_lab.tools.profile.trace import Trace, require_room
from hlo_lab.tools.profile.xplane import mangled, read_xplane

_ENDING = re.compile(r"(?:\.xplane\.pb|(?:\.trace)?\.json)(?:\.(?:gz|xz|bz2))?$")
_BEST_FIRST = (
    formats.XPLANE.is_name,
    lambda name: ".trace.json" in name and formats.CHROME_TRACE.is_name(name),
    formats.CHROME_TRACE.is_name,
)
"""JAX writes one profile in up to three forms."""
_HOW = "Record one with hl.profile or jax.profiler.trace, and let it stop before the program ends."


def read_traces(source: str | os.PathLike[str] | bytes, run: str | None) -> tuple[str, list[Trace]]:
    """Reads a file, a log folder or bytes. Gives the profile's name, and a trace for each host."""
    if folder := folder_at(source):
        return _read_folder(folder, run)
    if run is not None:
        raise HloLabError("run= chooses among the runs in a log folder, and this is not a folder.")
    if isinstance(source, bytes):
        return "profile", [read_trace(source, "The profile")]
    return _stem(Path(source)), [_read_path(Path(source))]


def read_trace(data: bytes, name: str, may_be_empty: bool = False) -> Trace:
    """Reads one host's file, in either format."""
    data, fault = decompress(data, name)
    form = formats.identify(data)
    if form is formats.EMPTY:
        raise HloLabError(f"{name} is empty. {_HOW}")
    if form is formats.LFS_POINTER:
        raise HloLabError(f"{name} is a Git LFS pointer, and not the profile. Run git lfs pull.")
    if form is formats.XPLANE and data.startswith(b"\r"):
        raise mangled(name, "put a carriage return before each byte 10")
    # A reader can say more of a damaged profile, so its first bytes are enough.
    if form is formats.XPLANE:
        trace = read_xplane(data, name)
    elif form is formats.CHROME_TRACE or formats.starts_as_json(formats.Sample(data).text):
        trace = read_chrome(decode(data), name)
    elif data[0] in b'\x12\x1a"' or (data[0] == 10 and ".xplane" in name):
        trace = read_xplane(data, name)
    else:
        raise HloLabError(
            f"{name} is damaged or is not a profile: it starts with {data[:24]!r}, as neither an "
            ".xplane.pb nor a Chrome trace in JSON does. Perfetto's binary traces must be "
            "converted to JSON first, and a module is profiled with hl.profile."
        )
    require_room(len(trace.start), len(trace.labels))
    if fault:
        note = f"{name} could be unpacked only in part: {fault}."
        trace = replace(trace, notes=(note, *trace.notes))
    if not (len(trace.start) or may_be_empty):
        raise HloLabError(" ".join([f"{name} is empty: it has no events.", *trace.notes, _HOW]))
    return trace


def _read_path(path: Path) -> Trace:
    trace = read_trace(read_file(path), shorten(path.name, 200))
    return replace(trace, host=_stem(path))


def _stem(path: Path) -> str:
    return _ENDING.sub("", path.name) or path.name


def _read_folder(folder: Path, run: str | None) -> tuple[str, list[Trace]]:
    runs = _runs(folder)
    if not runs:
        raise HloLabError(f"{folder} holds no .xplane.pb and no .trace.json.gz. {_HOW}")
    names = sorted(runs, key=lambda name: (Path(name).name, name))
    chosen = [name for name in names if run is None or f"/{run}/" in f"/{name}/"]
    if not chosen:
        close = did_you_mean(str(run), names) or f" It has {listing(names)}."
        raise HloLabError(f"{folder} has no run named {run!r}.{close}")
    traces, notes = [], []
    for path in runs[chosen[-1]]:
        try:
            traces.append(_read_path(path))
        except HloLabError as error:
            notes.append(str(error))
    if not traces:
        raise HloLabError("\n".join(notes))
    notes = [f"Left out a host. {note}" for note in notes]
    if len(chosen) > 1:
        others = listing(chosen[-2::-1], 4)
        notes.append(f"This is the last of {count(len(chosen), 'run')}; run= picks {others}.")
    first = replace(traces[0], notes=(*notes, *traces[0].notes))
    return chosen[-1], [first, *traces[1:]]


def _runs(folder: Path) -> dict[str, list[Path]]:
    """The files of each run, one for each host. A run has the name of its folder: a date."""
    runs = {}
    for parent, _, found in os.walk(folder):
        names = [name for name in found if is_inside(Path(parent, name), folder)]
        forms = ([name for name in sorted(names) if form(name)] for form in _BEST_FIRST)
        if best := next(filter(None, forms), None):
            inside = Path(parent).relative_to(folder).as_posix()
            name = folder.resolve().name if inside == "." else inside
            name = re.sub(r"(?:^|(?<=/))(?:plugins/)?profile/", "", name)
            runs[name] = [Path(parent, file) for file in best if Path(parent, file).is_file()]
    return runs
