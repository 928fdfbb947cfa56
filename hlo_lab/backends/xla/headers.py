"""The fields of the `HloModule` line that XLA's own conversions would lose.

A proto holds the numbers of devices in its device assignment, and StableHLO in the attributes of
its module. A field for which a format has no place travels as a frontend attribute, which XLA
hands on unread.
"""

import re
from collections.abc import Collection
from dataclasses import replace

from hlo_lab.ir.attributes import split_commas, unquote
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import TupleShape, compatible
from hlo_lab.ir.tuple_tree import indexed_leaves

COUNTS = ("replica_count", "num_partitions")
NOT_IN_PROTO = (
    "alias_passthrough_params",
    "allow_spmd_sharding_propagation_to_parameters",
    "allow_spmd_sharding_propagation_to_output",
)
NOT_IN_STABLEHLO = (*NOT_IN_PROTO, "is_scheduled")

_PREFIX = "hlo_lab."
_PLAIN_VALUE = re.compile(r"\w++|\{[\w,\s]*+\}")
_PATH = r"\{([\d,\s]*+)\}"
_PARAMETER = rf"\(\s*+(\d++)\s*+,\s*+{_PATH}"
_ALIAS = re.compile(rf"{_PATH}\s*+:\s*+{_PARAMETER}(\s*+,\s*+must-alias)?")


def pack(module: Module, keys: Collection[str]) -> Module:
    """Copies these fields of the header into its frontend attributes."""
    header = module.attributes
    packed = [f'{_PREFIX}{key}="{header[key]}"' for key in keys if key in header]
    if not packed:
        return module
    listed = ",".join([*_frontend_attributes(module), *packed])
    return replace(module, attributes=header.updated(frontend_attributes=f"{{{listed}}}"))


def unpack(module: Module) -> Module:
    """Moves the fields that `pack` copied back into the header."""
    if _PREFIX not in module.attributes.text:
        return module
    fields, rest = {}, []
    for pair in _frontend_attributes(module):
        key, _, value = pair.partition("=")
        field = key.removeprefix(_PREFIX)
        is_ours = field != key and field in (*COUNTS, *NOT_IN_STABLEHLO)
        if is_ours and _PLAIN_VALUE.fullmatch(unquote(value)):
            fields[field] = unquote(value)
        else:
            rest.append(pair)
    if rest:
        fields["frontend_attributes"] = f"{{{','.join(rest)}}}"
    return replace(
        module, attributes=module.attributes.without("frontend_attributes").updated(**fields)
    )


def counts_of(module: Module) -> tuple[int, int]:
    """The replicas and partitions that the header states. It leaves out a count of 1."""
    replicas, partitions = (module.attributes.integer(key) or 1 for key in COUNTS)
    return replicas, partitions


def with_counts(module: Module, replicas: int, partitions: int) -> Module:
    """The module with these counts in its header."""
    counts = {key: n for key, n in zip(COUNTS, (replicas, partitions), strict=True) if n > 1}
    return replace(module, attributes=module.attributes.updated(**counts)) if counts else module


def stablehlo_header(module: Module) -> dict[str, object]:
    """The attributes to set on the StableHLO module, as MLIR text, and the donated arguments.

    StableHLO flattens tuples, so a parameter or an output goes by the number of its leaf.
    """
    header, entry = module.attributes, module.entry
    arguments = [
        index for index, _ in indexed_leaves(TupleShape(tuple(p.shape for p in entry.parameters)))
    ]
    outputs = [index for index, _ in indexed_leaves(entry.root.shape)]
    names = ("mhlo.num_replicas", "mhlo.num_partitions")
    attributes = {name: f"{n} : i32" for name, n in zip(names, counts_of(module), strict=True)}

    aliases = []
    for output, number, path, is_must in _ALIAS.findall(header.get("input_output_alias", "")):
        pairs = zip(_below(outputs, output), _below(arguments, f"{number},{path}"), strict=False)
        for result, argument in pairs:
            kind = "must_alias" if is_must else "may_alias"
            index = f"array<i64: {result}>" if len(outputs) > 1 else "array<i64>"
            aliases.append(
                f'{{alias = {{kind = "{kind}", parameter_index = array<i64>, '
                f"parameter_number = {argument} : i64}}, output_index = {index}}}"
            )
    if aliases:
        attributes["mhlo.input_output_alias"] = f"[{', '.join(aliases)}]"
    donors = re.findall(_PARAMETER, header.get("buffer_donor", ""))
    donated = [leaf for number, path in donors for leaf in _below(arguments, f"{number},{path}")]
    return {"attributes": attributes, "donated": donated}


def donation(module: Module) -> str:
    """The header's fields on donation, for a compile. Empty if the compile changes the signature.

    An alias that no longer fits, as in a cut of the module, is left out.
    """
    header, entry = module.attributes, module.entry
    outputs = {",".join(map(str, index)): x for index, x in indexed_leaves(entry.root.shape)}
    shapes = {str(number): parameter.shape for number, parameter in enumerate(entry.parameters)}
    is_nested = any("," in index for index in outputs)
    if module.is_dynamic or is_nested or any(isinstance(x, TupleShape) for x in shapes.values()):
        return ""
    fields = {
        "input_output_alias": [
            f"{{{output}}}: ({n}, {{}}, may-alias)"
            for output, n, _, _ in _ALIAS.findall(header.get("input_output_alias", ""))
            if output in outputs and n in shapes and compatible(outputs[output], shapes[n])
        ],
        "buffer_donor": [
            f"({n}, {{}})"
            for n, _ in re.findall(_PARAMETER, header.get("buffer_donor", ""))
            if n in shapes
        ],
    }
    return "".join(f", {key}={{ {', '.join(x)} }}" for key, x in fields.items() if x)


def _frontend_attributes(module: Module) -> list[str]:
    return split_commas(module.attributes.get("frontend_attributes", "{}")[1:-1])


def _below(leaves: list[tuple[int, ...]], written: str) -> list[int]:
    """The numbers of the leaves at or under a shape index."""
    start = tuple(map(int, re.findall(r"\d+", written)))
    return [number for number, path in enumerate(leaves) if path[: len(start)] == start]
