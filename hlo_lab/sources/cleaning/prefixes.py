"""The prefixes that well-known loggers and launchers put before a row."""

import re
from functools import lru_cache

from hlo_lab.sources.cleaning.rows import NOBODY, STARTS_CODE, Row, Rows, Writer

_TAG = (
    r"\((?:[\w.<>\-]++[ ]){0,3}+pid=\d++(?:,[ ]ip=[\d.]++)?\)"  # Ray
    r"|\[[a-z_]++[ :]?\d++\]:?"  # torchrun and torch_xla
    r"|\[\d++,\d++\]<std(?:out|err)>:"  # Open MPI
)
_TIME = (
    # TensorFlow: `2020-11-06 08:01:31.967016: E 2217 xla_util.cc:76] `
    r"\d{4}-\d\d-\d\d[ ]\d\d:\d\d:\d\d\.\d++:[ ][IWEF][ ]"
    # absl and glog: `E1106 08:01:31.967016 2217 xla_util.cc:76] `
    r"|[IWEF](?:\d{4}){1,2}[ ]\d\d:\d\d:\d{2,12}\.\d++[ ]"
)
_LOGGER = rf"(?P<time>{_TIME})[ ]*+(?P<site>(?:\d++[ ]++)?[\w./+\-]++:\d++)\][ ]?"

KNOWN_START = re.compile(rf"[ \t]*+(?:{_TAG}|{_TIME})")
KNOWN_ANYWHERE = re.compile(rf"{_TAG}|{_TIME}")
# A log viewer may number the rows.
_TAGGED = re.compile(rf"[ \t]*+(?:\d++(?=\())?({_TAG})")
_LOGGED = re.compile(rf"[ \t]*+{_LOGGER}")
_LOGGER_ANYWHERE = re.compile(rf"(?P<tags>(?:(?:{_TAG})[ ]?){{0,3}}){_LOGGER}")
_SITE_SIGN = re.compile(r":\d++\]")
_REPEATS = re.compile(r"[ ]\[repeated \d++x across cluster\].*+")
_writer = lru_cache(maxsize=1024)(Writer)


def strip_tags(rows: Rows) -> Rows | None:
    found = {n: match for n, row in enumerate(rows) if (match := _TAGGED.match(row.text))}
    # Some launchers put a space after their tag, and the width of a wrapped row depends on it.
    tight = {m[1] for m in found.values() if m.string[m.end() : m.end() + 1].strip()}
    result = list(rows)
    for number, match in found.items():
        text, line, writer = rows[number]
        text = text[match.end() + (match[1] not in tight) :]
        if "across cluster" in text:
            text = _REPEATS.sub("", text)
        result[number] = Row(text, line, _writer(writer.tag + match[1], writer.site))
    return result if found else None


def strip_loggers(rows: Rows) -> Rows | None:
    result, changed = [], False
    for row in rows:
        if match := _LOGGED.match(row.text):
            writer = _writer(row.writer.tag, row.writer.site + _site(match))
            row, changed = Row(row.text[match.end() :], row.line, writer), True
        result.append(row)
    return result if changed else None


def _site(logger: re.Match[str]) -> str:
    time = logger["time"]
    return f"{time[-2] if time[0].isdigit() else time[0]} {logger['site']}"


def split_at_loggers(rows: Rows) -> Rows | None:
    """Parts a row in which one writer started before another had finished."""
    result: Rows = []
    tag_of_site: dict[str, str] = {}
    cut: int | None = None
    changed = False
    for row in rows:
        if row.writer.site:
            tag_of_site[row.writer.site] = row.writer.tag
        if cut is not None and row.writer == NOBODY and not STARTS_CODE.match(row.text):
            row, text = row._replace(text=""), row.text
            result[cut] = result[cut]._replace(text=result[cut].text + text)
        cut = None
        found = list(_LOGGER_ANYWHERE.finditer(row.text)) if _SITE_SIGN.search(row.text) else []
        if not found:
            result.append(row)
            continue
        changed, cut = True, len(result)
        result.append(row._replace(text=row.text[: found[0].start()]))
        for match, end in zip(found, [*(m.start() for m in found[1:]), None], strict=True):
            tag = tag_of_site.get(_site(match), row.writer.tag + match["tags"].strip())
            result.append(Row(row.text[match.end() : end], row.line, Writer(tag, _site(match))))
        if not STARTS_CODE.match(result[cut].text):
            cut = None
    return result if changed else None
