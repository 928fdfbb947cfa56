"""The prefixes that well-known loggers and launchers put before a row."""

import re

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
_LOGGER = rf"(?:{_TIME})[ ]*+(?P<site>(?:\d++[ ]++)?[\w./+\-]++:\d++)\][ ]?"

KNOWN_START = re.compile(rf"[ \t]*+(?:{_TAG}|{_TIME})")
KNOWN_ANYWHERE = re.compile(rf"{_TAG}|{_TIME}")
# A log viewer may number the rows.
_KNOWN = re.compile(rf"[ \t]*+(?:\d++(?=\())?(?P<tags>(?:(?:{_TAG})[ ]?)*+)(?:{_LOGGER})?")
_LOGGER_ANYWHERE = re.compile(rf"(?P<tags>(?:(?:{_TAG})[ ]?){{0,3}}){_LOGGER}")
_SITE_SIGN = re.compile(r":\d++\]")
_REPEATS = re.compile(r"[ ]\[repeated \d++x across cluster\].*+")


def strip_known(rows: Rows) -> Rows | None:
    result, changed = [], False
    writers: dict[tuple[Writer, str, str], Writer] = {}
    for row in rows:
        match = _KNOWN.match(row.text)
        assert match
        tags, site = match.groups("")
        if tags or site:
            key = (row.writer, tags, site)
            if key not in writers:
                writers[key] = Writer(row.writer.tag + tags.strip(), row.writer.site + site)
            text = row.text[match.end() :]
            row = Row(_REPEATS.sub("", text) if tags else text, row.line, writers[key])
            changed = True
        result.append(row)
    return result if changed else None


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
            tag = tag_of_site.get(match["site"], row.writer.tag + match["tags"].strip())
            result.append(Row(row.text[match.end() : end], row.line, Writer(tag, match["site"])))
        if not STARTS_CODE.match(result[cut].text):
            cut = None
    return result if changed else None
