"""Legality: the dynamic ops that StableHLO rejects, gets wrong, or is not known to get right.

An op is legal only as far as random programs have shown it to agree with its static equivalent.
"""

from hlo_lab.ops.op import Family
from hlo_lab.ops.rules import others
from hlo_lab.transforms.dynamic_padder.reduction import has_neutral_start
from hlo_lab.transforms.dynamic_padder.site import SIZE_OPCODES, SIZE_TARGETS, Part, Site

_WIDE = ("s32", "s64")
_LEGAL_ABOVE_ONE = (
    *("bitcast-convert", "broadcast", "concatenate", "dot", "dynamic-slice", "gather", "pad"),
    *("reduce", "reshape", "reverse", "scatter", "slice", "sort", "transpose"),
)


def why_illegal(site: Site) -> str | None:
    """Why the op is not legal, as the rest of a sentence that starts with its name, or None."""
    instruction, parts = site.out.origin, (*site.operands, *site.results)
    if instruction.custom_call_target in SIZE_TARGETS:
        return f"calls {instruction.custom_call_target}, a step of XLA's own lowering"
    if instruction.opcode in SIZE_OPCODES or not any(x.dynamic for x in parts):
        return None
    if site.op.family is not Family.ELEMENTWISE:
        if instruction.opcode not in _LEGAL_ABOVE_ONE:
            kind = instruction.custom_call_target or instruction.opcode
            return f"({kind}) works on a bounded dimension"
        if any(x.shape.dimensions[axis] <= 1 for x in parts for axis in x.dynamic):
            return "has a dimension with a bound of at most 1"
    return _why_this_form_is_illegal(site, site.operands[0], site.results[0])


def _why_this_form_is_illegal(site: Site, x: Part, result: Part) -> str | None:
    op = site.op
    match op.opcode:
        case "broadcast" | "reshape" if len(result.dynamic) > 1:
            return f"({op.opcode}) keeps several bounded dimensions"
        case "convert" if len(result.dynamic) > 1 and result.shape.element_type == "pred":
            return "converts to pred with several bounded dimensions"
        case "bitcast-convert" if x.shape.rank != result.shape.rank:
            return "changes the width of the elements of a bounded array"
        case "reshape" if _above_one(x) != _above_one(result):
            return "merges or splits the dimensions of a bounded array"
        case "slice" if any(result.sizes[axis] != x.sizes[axis] for axis in x.dynamic):
            return "takes part of a bounded dimension"
        case "pad" if any(min(op.padding.edges[axis]) < 0 for axis in x.dynamic):
            return "cuts a bounded dimension"
        case "reduce" if x.among(op.dimensions) and not has_neutral_start(site):
            return "folds a bounded dimension from a value that is not known to be neutral"
        case "dot" if op.lhs_batch_dims and any(
            n >= len(op.lhs_batch_dims) for n in result.dynamic
        ):
            return "keeps a bounded dimension beside a batch"
        case "gather" if op.operand_batching_dims:
            return "gathers in batches from bounded arrays"
        case "scatter" if x.among(others(x.shape.rank, op.inserted_window_dims)):
            return "scatters windows or batches along a bounded dimension"
        case "scatter" if op.input_batching_dims or site.operands[-1].among(op.update_window_dims):
            return "scatters bounded windows, or in batches"
        case "scatter" if site.operands[len(site.results)].shape.element_type not in _WIDE:
            return "scatters at narrow or unsigned indices"
    return None


def _above_one(x: Part) -> list[int]:
    return [bound for bound in x.shape.dimensions if bound != 1]
