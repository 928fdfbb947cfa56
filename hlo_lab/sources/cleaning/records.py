"""Logs that have a JSON object on each line, as Docker and cloud loggers write them."""

import json

from hlo_lab.sources.cleaning.rows import Rows

_MESSAGE_KEYS = ("log", "message", "msg", "textPayload")


def unpack(rows: Rows) -> Rows | None:
    result: Rows = []
    changed = False
    for row in rows:
        message = _message(row.text) if row.text.startswith('{"') else None
        if message is None:
            result.append(row)
        else:
            lines = message.removesuffix("\n").split("\n")
            result += (row._replace(text=each.rstrip("\r")) for each in lines)
            changed = True
    return result if changed else None


def _message(text: str) -> str | None:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return next((record[key] for key in _MESSAGE_KEYS if isinstance(record.get(key), str)), None)
