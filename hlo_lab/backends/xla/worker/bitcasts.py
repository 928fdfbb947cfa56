"""XLA's reader of MLIR drops the layouts of an `mhlo.bitcast`, which decide its value."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np


def in_row_major(code: str, context: Any, ir: Any) -> str:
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
