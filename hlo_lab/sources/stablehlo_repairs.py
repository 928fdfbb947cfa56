"""Changes to StableHLO text that XLA would refuse. None adds or removes a line."""

import re
from typing import NamedTuple

from hlo_lab.ir.findings import Severity

ELIDED_STAND_IN = "hlo_lab_elided"
"""XLA refuses a constant with no data, so a call to this stands in during the conversion."""

_TENSOR = r"tensor<(?:[^<>\n]++|<\w++>)*+>"
_ELIDED = re.compile(
    r"\"?(?:stablehlo|mhlo)\.constant\"?(?:\(\)[ ]<?\{value[ ]=)?[ ]"
    r"(?:dense_resource<__elided__>|dense<\"?(?:__elided__|\.\.\.)\"?>|opaque<[^<>\n]*+>)"
    rf"[ ]:[ ]({_TENSOR})(?:\}}>?[ ]:[ ]\(\)[ ]->[ ]{_TENSOR})?"
)
_SYMBOL = r"@(?:[\w.$\-]++|\"[^\"\n]*+\")"
_FUNCTION = re.compile(rf"func\.func[ ](?:public[ ])?({_SYMBOL})")
_CALL = re.compile(rf"call[ ]({_SYMBOL})")
_OLD_FUNCTION = re.compile(
    r"^([ \t]*+)(?:builtin\.)?func[ ](?=(?:public |private )?@)", re.MULTILINE
)
_OLD_LIST = re.compile(
    r"\b((?:broadcast_|window_)?dimensions|permutation|(?:start|limit)_indices|(?:window_)?strides"
    r"|(?:slice|broadcast)_sizes|edge_padding_(?:low|high)|interior_padding|fft_length"
    r"|(?:base|window)_dilations|[lr]hs_dilation)"
    r"[ ]=[ ]dense<\[?([\d, \-]*+)\]?>[ ]:[ ]tensor<(\d\d?)xi64>"
)


class Repair(NamedTuple):
    severity: Severity
    message: str


def repair(text: str) -> tuple[str, list[Repair]]:
    repairs = []
    current = _OLD_FUNCTION.sub(r"\1func.func ", text)
    if "stablehlo." in text:
        current = _OLD_LIST.sub(_as_array, current)
    if current != text:
        text = current
        repairs.append(Repair("note", "read spellings of before 2024 as today's"))

    called = set(_CALL.findall(text))
    roots = [name for name in _FUNCTION.findall(text) if name not in called]
    if roots and not re.search(r"@main\(", text):
        text = text.replace(f"{roots[0]}(", "@main(")
        message = f"there is no @main, so {roots[0]} is the entry"
        repairs.append(Repair("warning" if len(roots) > 1 else "note", message))
    return _ELIDED.sub(rf"stablehlo.custom_call @{ELIDED_STAND_IN}() : () -> \1", text), repairs


def _as_array(match: re.Match[str]) -> str:
    key, values, size = match.groups()
    items = values if "," in values else ", ".join([values] * int(size))
    return f"{key} = array<i64: {items}>" if int(size) else f"{key} = array<i64>"
