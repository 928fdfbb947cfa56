"""Finds the profile in a file or a log folder, and hands each host's file to its reader."""

import os
import re
from dataclasses import replace
from pathlib import Path

from hlo_lab.inputs.dumps.folders import is_inside
from hlo_lab.inputs.files import decode, decompress, read_file
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, did_you_mean, listing, shorten
from hlo_lab.tools.profile.chrome import read_chrome
from hlo_lab.tools.profile.trace import Trace, require_room
from hlo_lab.tools.profile.xplane import mangled, read_xplane

_XPLANE = r"\.xplane\.pb(?:\.(?:gz|xz|bz2))?"
_JSON = r"\.json(?:\.(?:gz|xz|bz2))?"
_ENDING = re.compile(rf"(?:{_XPLANE}|(?:\.trace)?{_JSON})$")
_BEST_FIRST = [
    re.compile(f"{ending}$") for ending in (_XPLANE, rf"\.trace{_JSON}", rf"trace.*{_JSON}")
]
"""JAX writes one profile in up to three forms."""
_STARTS_AS_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*+(?:\{\s*+["}]|\[\s*+[{\]]|[\[{]\s*+$)')
_STARTS_AS_XPLANE = re.compile(
    rb"\n.{1,40}?\x12.{1,3}?(?:/host:|/device:|Task Env|Host CPUs|#Chip)", re.DOTALL
)
_HOW = "Record one with hl.profile or jax.profiler.trace, and let it stop before the program ends."


def is_named_as_profile(path: str) -> bool:
    return any(form.search(path[-200:].rpartition("/")[2]) for form in _BEST_FIRST)


def is_profile(source: Path | bytes) -> bool:
    """Whether a file, a folder or some bytes are meant as a profile, and not as a module."""
    if isinstance(source, Path):
        if os.path.isdir(source):  # noqa: PTH112 (never raises)
            return bool(_runs(source))
        # A pipe can be read only once.
        is_file = os.path.isfile(source)  # noqa: PTH113
        return is_named_as_profile(source.name) or (is_file and is_profile(read_file(source)))
    data = decompress(source, "The input")[0]
    is_trace = _STARTS_AS_JSON.match(data) and (b'"traceEvents"' in data or b'"ph"' in data)
    return bool(is_trace or _STARTS_AS_XPLANE.match(data))


def read_traces(source: str | os.PathLike[str] | bytes, run: str | None) -> tuple[str, list[Trace]]:
    """A name for the profile, and a trace for each host."""
    if not isinstance(source, bytes) and os.path.isdir(os.path.expanduser(source)):  # noqa: PTH111, PTH112 (never raises)
        return _read_folder(Path(source).expanduser(), run)
    if run is not None:
        raise HloLabError("run= chooses among the runs in a log folder, and this is not a folder.")
    if isinstance(source, bytes):
        return "profile", [read_trace(source, "The profile")]
    return _stem(Path(source)), [_read_path(Path(source))]


def read_trace(data: bytes, name: str, may_be_empty: bool = False) -> Trace:
    data, fault = decompress(data, name)
    if not data.strip():
        raise HloLabError(f"{name} is empty. {_HOW}")
    if data.startswith(b"version https://git-lfs"):
        raise HloLabError(f"{name} is a Git LFS pointer, and not the profile. Run git lfs pull.")
    if data.startswith(b"\r") and _STARTS_AS_XPLANE.match(data, 1):
        raise mangled(name, "put a carriage return before each byte 10")
    if _STARTS_AS_XPLANE.match(data):
        trace = read_xplane(data, name)
    elif _STARTS_AS_JSON.match(data) or data.startswith((b"\xff\xfe", b"\xfe\xff")):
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
    if chosen[1:]:
        others = listing(chosen[-2::-1], 4)
        notes.append(f"This is the last of {count(len(chosen), 'run')}; run= picks {others}.")
    first = replace(traces[0], notes=(*notes, *traces[0].notes))
    return chosen[-1], [first, *traces[1:]]


def _runs(folder: Path) -> dict[str, list[Path]]:
    """The files of each run, one for each host. A run has the name of its folder: a date."""
    runs = {}
    for parent, _, found in os.walk(folder):
        names = [name for name in found if is_inside(Path(parent, name), folder)]
        forms = ([name for name in sorted(names) if form.search(name)] for form in _BEST_FIRST)
        if best := next(filter(None, forms), None):
            inside = Path(parent).relative_to(folder).as_posix()
            name = folder.resolve().name if inside == "." else inside
            name = re.sub(r"(?:^|(?<=/))(?:plugins/)?profile/", "", name)
            runs[name] = [Path(parent, file) for file in best if Path(parent, file).is_file()]
    return runs
