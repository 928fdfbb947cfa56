"""Reads the text of PyTorch/XLA's metrics reports, and the units of their numbers."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from hlo_lab.inputs.logs.metrics import MetricsReport
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.wording import listing, shorten
from hlo_lab.tools.metrics.series import Reading, Report, Unit, by_worker, has_restarted

_ENTRY_START = re.compile(r"\n(?! )")
_WORD = r"[\w.+\-]*+"
_DETAIL = re.compile(rf"^  (\w++):[ \t]*+({_WORD})(.*)", re.MULTILINE)
_PERCENTILE = re.compile(rf"(?<![\d.])(\d++(?:\.\d++)?)%=({_WORD})")
_INTEGER = re.compile(r"-?\d{1,18}")
_RATE = re.compile(r"\d++(?:\.\d++)?(?:e[+\-]\d++)?")
_AMBIGUOUS_HOURS = re.compile(r"  Counter: (?:\d++d)?\d++h(?:[01]\d|2[0-4])m")
_NAME = re.compile(r"\w++:\s++(.*?)[\s|`\"',]*+$")
_NANOSECONDS = (86_400 * 10**9, 3_600 * 10**9, 60 * 10**9, 10**9, 10**6)
_SIZES = ("B", "KB", "MB", "GB", "TB", "PB")
_PARTS = "".join(rf"(?:(\d{{1,20}}){suffix})?" for suffix in ("d", "h", "m(?!s)", "s", "ms"))
_TIME = re.compile(rf"(-?){_PARTS}(\d{{1,20}}\.\d{{3}})us")
_AMOUNT = re.compile(r"(-?\d{1,300}\.\d\d|-?nan|-?inf)([KMGTP]?B|us)?")


def read_reports(found: Sequence[MetricsReport]) -> tuple[list[Report], list[Finding]]:
    """The reports, and findings on what could not be read. Each of several files is a worker's."""
    files = {printed.file.partition("[cell ")[0] for printed in found}
    names = {path: PurePath(path).name for path in files}
    if len(set(names.values())) < len(files):
        names = {path: path for path in files}
    reports, findings = [], []

    def note(code: str, message: str, report: Report) -> None:
        findings.append(Finding(code, "note", message, line=report.line, file=report.file))

    for printed in found:
        readings, unread = {}, list[str]()
        for entry in _ENTRY_START.split(printed.text):
            if reading := _reading(entry, unread):
                readings[reading.name] = reading
        file = names[printed.file.partition("[cell ")[0]] if len(files) > 1 else ""
        worker = f"{file} {printed.worker}".strip()
        reports.append(Report(readings, printed.file, printed.line, worker, printed.step))
        if unread:
            message = f"this report is cut short or damaged, and lacks {listing(unread, 4)}"
            note("metrics.unread", message, reports[-1])
        if _AMBIGUOUS_HOURS.search(printed.text):
            message = (
                "an hour in this report was read as 60 minutes, but the earliest versions of "
                "PyTorch/XLA took 24 minutes for one"
            )
            note("metrics.hours", message, reports[-1])
    for own in by_worker(reports).values():
        if len(own) > 1 and (cut := _if_cut(*own[-2:])):
            reports[reports.index(own[-1])] = cut
            lost = [name for name in own[-2].readings if name not in cut.readings]
            message = f"the log seems to end within this report, which lacks {listing(lost, 4)}"
            note("metrics.unread", message, cut)
    return reports, findings


def _reading(entry: str, unread: list[str]) -> Reading | None:
    name = _NAME.sub(r"\1", shorten(entry.partition("\n")[0], 300))
    details = {key: (word, rest) for key, word, rest in _DETAIL.findall(entry)}
    word, rest = details.get("Value") or details["TotalSamples"]
    if not _INTEGER.fullmatch(word) or re.match(r",\d", rest):
        unread.append(name)
        return None
    if "Value" in details:
        return Reading(name, "counter", int(word))

    def amount(key: str) -> float:
        decoded = decode(details[key][0]) if key in details else None
        return decoded[0] if decoded else math.nan

    total = decode((details.get("Accumulator") or details.get("Counter") or ("", ""))[0])
    value, unit = total or (math.nan, "")
    printed = _PERCENTILE.findall("".join(details.get("Percentiles", ())))
    decoded = {float(rank): decode(text) for rank, text in printed if text}
    percentiles = {rank: pair[0] for rank, pair in decoded.items() if pair and pair[1] == unit}
    if total is None:
        unread.append(f"the total of {name}")
    elif len(percentiles) < len(decoded) or "Percentiles" not in details:
        unread.append(f"percentiles of {name}")
    rate = _RATE.fullmatch(details["Rate"][0]) if "Rate" in details else None
    return Reading(
        name,
        "metric",
        value,
        unit,
        int(word),
        float(rate[0]) if rate else math.nan,
        amount("ValueRate"),
        amount("StdDev"),
        percentiles,
    )


def _if_cut(before: Report, last: Report) -> Report | None:
    """The last report marked as cut, if it holds only the start of the one before. Else None.

    A cut can fall within a number, which then goes down while no other does.
    """
    old, new = before.readings, dict(last.readings)
    fallen = [name for name, reading in new.items() if has_restarted(old.get(name), reading)]
    if fallen:
        end = new.popitem()[1]
        if fallen != [end.name] or not (new or math.isnan(end.value)):
            return None
    shared = [name for name in new if name in old]
    is_start = len(shared) < len(old) and shared == list(old)[: len(shared)]
    return replace(last, readings=new, is_cut=True) if is_start else None


def decode(text: str) -> tuple[float, Unit] | None:
    """A printed number as seconds, bytes or a plain amount. None for other text, or a cut one."""
    if time := _TIME.fullmatch(text):
        return _seconds(time), "seconds"
    if not (amount := _AMOUNT.fullmatch(text)):
        return None
    number, suffix = float(amount[1]), amount[2]
    if suffix == "us":
        return None if math.isfinite(number) else (number, "seconds")
    return (number * 1024 ** _SIZES.index(suffix), "bytes") if suffix else (number, "")


def _seconds(time: re.Match[str]) -> float:
    """Each part is printed rounded, but only its floor was taken from the parts after it."""
    sign, *parts, microseconds = time.groups()
    total = int(microseconds.replace(".", ""))
    for part, unit in zip(reversed(parts), reversed(_NANOSECONDS), strict=True):
        if part:
            was_rounded_up = 2 * total > unit and int(part) > 0
            total += (int(part) - was_rounded_up) * unit
    return (-total if sign else total) / 1e9
