"""Keeps XLA from opening the files that a program's source locations name.

When a conversion between HLO and StableHLO has something to report, MLIR opens the file of the
op's location to quote its line. So for the length of a conversion each file name gets a prefix
under which no file can be.
"""

import os
import re

_PREFIX = f"{os.devnull}/hlo-lab/"
_BODY = r'(?:[^"\\]++|\\[\s\S])*+"'
# As MLIR prints it, a string before `:2` is a file name.
_MLIR_STRING = re.compile(rf'"({_BODY})(:\d)?')
# As XLA prints it, a file name is a `source_file`, or a row of the table `FileNames`.
_HLO_STRING = re.compile(
    rf'(?P<table>^FileNames\n(?:\d++[ ]"{_BODY}\n)++)|(?P<key>\bsource_file=)?"(?P<body>{_BODY})',
    re.MULTILINE,
)
_ROW = re.compile(r'^\d++[ ]"', re.MULTILINE)


def hide_in_mlir(text: str) -> str:
    """The text has to be MLIR's own print, which has no comments and no stray spaces."""
    return _MLIR_STRING.sub(
        lambda match: f'"{_PREFIX}{match[1]}{match[2]}' if match[2] else match[0], text
    )


def hide_in_hlo(text: str) -> str:
    """The text has to be XLA's own print."""

    def hide(match: re.Match[str]) -> str:
        if match["table"]:
            return _ROW.sub(lambda row: row[0] + _PREFIX, match["table"])
        return f'{match["key"]}"{_PREFIX}{match["body"]}' if match["key"] else match[0]

    return _HLO_STRING.sub(hide, text)


def restore(text: str) -> str:
    """Gives the file names back, in the result of a conversion or in its error."""
    return text.replace(_PREFIX, "")
