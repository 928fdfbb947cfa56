"""Finds the metrics reports of PyTorch/XLA in a log."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from hlo_lab.ir.findings import Document

# In 2019 a metric's total was an indented `Counter:`, whose value starts with a digit.
_ENTRY = re.compile(r"\b((?:Metric|Counter): [A-Za-z]\S*+)[ \t]*+$")
_DETAIL = re.compile(
    r"\b(?:TotalSamples|Accumulator|Counter|ValueRate|Rate|Percentiles|Value|Mean|StdDev):"
)


@dataclass(frozen=True)
class MetricsReport:
    file: str
    line: int
    text: str = field(repr=False)
    """As printed, without the log's prefixes."""


def find_metrics(document: Document) -> Iterator[MetricsReport]:
    if "Metric: " not in document.text and "Counter: " not in document.text:
        return
    rows = document.rows
    entries = [
        (number, match[1])
        for number, (row, below) in enumerate(pairwise(rows))
        if _DETAIL.search(below) and (match := _ENTRY.search(row))
    ]
    starts, boundary, seen = [0], 0, dict[str, int]()
    for position, (number, name) in enumerate(entries):
        if position and not _follows(rows, entries[position - 1], number, name):
            boundary = position
        # A name that comes again is in the next report, which began at the last break before it.
        if seen.get(name, -1) >= starts[-1]:
            starts.append(boundary if boundary > seen[name] else position)
        seen[name] = position
    for start, end in pairwise([*starts, len(entries)] if entries else []):
        own = [row for number, _ in entries[start:end] for row in _entry(rows, number)]
        yield MetricsReport(document.name, document.numbers[entries[start][0]], "\n".join(own))


def _entry(rows: list[str], number: int) -> list[str]:
    end = number + 1
    while end < len(rows) and _DETAIL.search(rows[end]) and not _ENTRY.search(rows[end]):
        end += 1
    return rows[number:end]


def _follows(rows: list[str], previous: tuple[int, str], number: int, name: str) -> bool:
    starts_over = previous[1].startswith("Counter") and name.startswith("Metric")
    return not starts_over and previous[0] + len(_entry(rows, previous[0])) == number
