"""Works around two faults in XLA's conversions between HLO and StableHLO.

When a conversion has something to report, MLIR opens the file of the op's location to quote its
line. So for the length of a conversion each file name gets a prefix under which no file can be.

XLA's reader of MLIR drops the layouts of an `mhlo.bitcast`, which decide its value. So they are
spelt out as transposes first.
"""

import math
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_PREFIX = f"{os.devnull}/hlo-lab/"
_BODY = r'(?:[^"\\]++|\\[\s\S])*+"'
# These are compiled when they are used: Python 3.10, which only runs modules, would refuse them.
# As MLIR prints it, a string before `:2` is a file name.
_MLIR_STRING = rf'"({_BODY})(:\d)?'
# As XLA prints it, a file name is a `source_file`, or a row of the table `FileNames`.
_HLO_STRING = (
    rf'(?m)(?P<table>^FileNames\n(?:\d++[ ]"{_BODY}\n)++)'
    rf'|(?P<key>\bsource_file=)?"(?P<body>{_BODY})'
)
_ROW = r'(?m)^\d++[ ]"'


def hide_in_mlir(text: str) -> str:
    """Hides the file names in MLIR's own print, which has no comments and no odd spaces."""
    return re.sub(
        _MLIR_STRING,
        lambda match: f'"{_PREFIX}{match[1]}{match[2]}' if match[2] else match[0],
        text,
    )


def hide_in_hlo(text: str) -> str:
    """Hides the file names in XLA's own print of a module."""

    def hide(match: re.Match[str]) -> str:
        if match["table"]:
            return re.sub(_ROW, lambda row: row[0] + _PREFIX, match["table"])
        return f'{match["key"]}"{_PREFIX}{match["body"]}' if match["key"] else match[0]

    return re.sub(_HLO_STRING, hide, text)


def restore_file_names(text: str) -> str:
    """Gives the file names back, in the result of a conversion or in its error."""
    return text.replace(_PREFIX, "")


def bitcasts_in_row_major(code: str, context: Any, ir: Any) -> str:
    """Leaves only bitcasts of vectors, which need no layouts. `ir` is MLIR's API."""
    found = []

    def collect(op: Any) -> Any:
        if op.name == "mhlo.bitcast" and op.result.type.has_static_shape:
            found.append(op)
        return ir.WalkResult.ADVANCE

    with context:
        module = ir.Module.parse(code)
        module.operation.walk(collect)
        for op in found:
            with ir.InsertionPoint(op), op.location:
                op.result.replace_all_uses_with(_spelt_out(op, ir))
            op.erase()
        return str(module.operation.get_asm(enable_debug_info=True, print_generic_op_form=True))


def _spelt_out(op: Any, ir: Any) -> Any:
    def major_to_minor(key: str, value: Any) -> list[int]:
        if key not in op.attributes or not value.type.rank:
            return list(range(value.type.rank))
        return [int(axis) for axis in np.array(op.attributes[key])[::-1]]

    def write(name: str, x: Any, sizes: Sequence[int], like: Any, **attributes: Any) -> Any:
        result = ir.RankedTensorType.get(sizes, like.type.element_type)
        return ir.Operation.create(name, [result], [x], attributes).result

    def transposed(x: Any, order: list[int]) -> Any:
        sizes, permutation = [x.type.shape[n] for n in order], ir.DenseI64ArrayAttr.get(order)
        return write("stablehlo.transpose", x, sizes, x, permutation=permutation)

    (x,), result = op.operands, op.result
    order = major_to_minor("result_layout", result)
    x = transposed(x, major_to_minor("source_layout", x))
    x = write("stablehlo.reshape", x, [math.prod(x.type.shape)], x)
    x = write(op.name, x, [math.prod(result.type.shape)], result)
    x = write("stablehlo.reshape", x, [result.type.shape[n] for n in order], x)
    return transposed(x, np.argsort(order).tolist())
