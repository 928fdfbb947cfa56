"""Removes what loggers and web pages put around lines of HLO. Every line keeps its number."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from hlo_lab.ir.findings import Document, Finding

_COLOUR = re.compile(r"\x1b\[[\d;]*+[A-Za-z]")
_SITE = r"(?P<site>[\w./+\-]++:\d++)\] ?"
_LOG_PREFIX = re.compile(
    # TensorFlow: `2020-11-06 08:01:31.967016: E 2217 xla_util.cc:76] `
    r"(?:\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d++: [IWEF] ++(?:\d++ ++)?"
    # absl and glog: `E1106 08:01:31.967016 2217 xla_util.cc:76] `
    r"|[IWEF](?:\d{4}){1,2} \d\d:\d\d:\d{2,12}\.\d++ ++\d++ ++)" + _SITE
)
_LOG_SIGN = re.compile(r":\d++\]")
_TABLE_ROW = re.compile(r"^[ \t]*+\|(?:[ \t]*+\d*+[ \t]*+\|)?(.*)$", re.MULTILINE)
_HEADER_ROW = re.compile(r"^[ \t]*+\|[^\n]*?(?:HloModule|ENTRY)\b", re.MULTILINE)
_MARKED_HEADER = re.compile(r"^[ \t]*+([#>])[#> \t]*+HloModule ", re.MULTILINE)


class Unwrapped(NamedTuple):
    document: Document
    removed: list[str]
    """What was taken off, in words."""
    writers: list[str | None]
    """For each line of a log, the file and line of the code that logged it, if it says."""


def unwrap(document: Document) -> Unwrapped:
    text, removed = document.text, []
    writers: list[str | None] = []
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
        removed.append("colour codes")
    if "\xa0" in text:
        text = text.replace("\xa0", " ")
        removed.append("non-breaking spaces")
    if "|" in text and _HEADER_ROW.search(text):
        text = _TABLE_ROW.sub(lambda row: row[1].rstrip("| \t").replace("\\|", "|"), text)
        removed.append("table rows")
    if marked := _MARKED_HEADER.search(text):
        text = re.sub(rf"(?m)^[ \t]*+(?:{marked[1]}[ ]?)++", "", text)
        removed.append(f"the {marked[1]} before each line")
    if _LOG_SIGN.search(text) and _LOG_PREFIX.search(text):
        lines = text.split("\n")
        for number, line in enumerate(lines):
            # Searched for, not matched: a launcher's tag or another writer's text may come first.
            prefix = _LOG_PREFIX.search(line)
            writers.append(prefix["site"] if prefix else None)
            lines[number] = line[prefix.end() :] if prefix else line
        text = "\n".join(lines)
        removed.append("log prefixes")
    return Unwrapped(replace(document, text=text), removed, writers)


def drop_interleaved(unwrapped: Unwrapped) -> tuple[Document, list[Finding]]:
    """Blanks other output that landed inside a module that was logged line by line."""
    document, _, writers = unwrapped
    if not writers:
        return document, []
    lines, findings = document.text.split("\n"), []
    headers = [n for n, line in enumerate(lines) if writers[n] and line.startswith("HloModule")]
    for header, limit in pairwise([*headers, len(lines)]):
        own = [n for n in range(header, limit) if writers[n] == writers[header]]
        closers = [n for n in own if lines[n].startswith("}")]
        for n in range(header, closers[-1] if closers else header):
            if writers[n] != writers[header] and lines[n].strip():
                findings.append(
                    Finding(
                        "load.other-output",
                        # With no prefix of its own it may be the end of a wrapped line.
                        "note" if writers[n] else "warning",
                        "skipped a line that the module's logger did not write",
                        line=n + 1,
                        file=document.name,
                        excerpt=f"    {lines[n].strip()[:120]}",
                    )
                )
                lines[n] = ""
    return replace(document, text="\n".join(lines)), findings
