"""Brings the outputs of two programs to one order, each as a whole array."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.xla.headers import counts_of
from hlo_lab.ir.attributes import braced
from hlo_lab.ir.cloning import fresh_names
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.shapes import ArrayShape, ShapeIndex, TupleShape, kind_of
from hlo_lab.ir.signature import ShardedBinding, is_returned, output_name
from hlo_lab.ir.tuple_tree import indexed_leaves
from hlo_lab.ir.wording import count, listing
from hlo_lab.tools.compare.programs.program import Program, are_alike, is_narrower
from hlo_lab.transforms.writer import Writer

_ATTRIBUTE = re.compile(r"\.([^\W\d]\w*+)")
_CHANNEL = re.compile(r"\bchannel_id=(\d{1,18})")


class _Output(NamedTuple):
    """A leaf of a module's result that holds data."""

    number: int
    path: str | None
    place: ShapeIndex
    shape: ArrayShape
    """Of the whole array."""
    starts: dict[int, tuple[int, ...]]
    """If each device has a shard: where those of some devices, which cover the array, begin."""

    @property
    def name(self) -> str:
        return output_name(self.path, self.number)

    @property
    def is_state(self) -> bool:
        """Whether it is something that the program changes, and does not return."""
        return self.path is not None and not is_returned(self.path)


def align_outputs(source: Program, against: Program) -> list[str]:
    """Makes both modules return the same arrays in one order. Returns notes on any left out."""
    ours, theirs = _outputs(source), _outputs(against)
    pairs = _paired(source, ours, against, theirs)
    for own, other in pairs:
        is_bounded = own.shape.dynamic or other.shape.dynamic
        same_size = replace(own.shape, dimensions=other.shape.dimensions)
        if not are_alike(same_size if is_bounded else own.shape, other.shape):
            raise HloLabError(
                f"{(own if own.path is not None else other).name} is "
                f"{own.shape.text(layout=False)} in {source.name}, but "
                f"{other.shape.text(layout=False)} in {against.name}."
            )
    paths = [other.path if own.path is None else own.path for own, other in pairs]
    notes = []
    for program, outputs, own_first in (
        (source, ours, pairs),
        (against, theirs, [(other, own) for own, other in pairs]),
    ):
        kept = {own.number for own, _ in own_first}
        if left_out := [output.name for output in outputs if output.number not in kept]:
            notes.append(f"Only {program.name} has {listing(left_out, 4)}, which was not compared.")
        _return(program, [(own, _common_type(own, other)) for own, other in own_first], paths)
    return notes


def _outputs(program: Program) -> list[_Output]:
    leaves = indexed_leaves(program.ready.entry.root.shape)
    paths: Sequence[str | None] = program.module.output_paths
    paths = paths if len(paths) == len(leaves) else [None] * len(leaves)
    owners = _owners(program, [leaf for _, leaf in leaves])
    outputs = []
    for number, ((place, leaf), path) in enumerate(zip(leaves, paths, strict=True)):
        if leaf.is_token:
            continue
        shape, starts = leaf, {}
        if owners and (owner := owners[number]).shape != leaf.dimensions:
            shape = ArrayShape(leaf.element_type, owner.shape)
            for device, first in zip(*np.unique(owner, return_index=True), strict=True):
                starts[int(device)] = tuple(map(int, np.unravel_index(first, owner.shape)))
        outputs.append(_Output(number, path, place, shape, starts))
    return outputs


def _owners(program: Program, leaves: Sequence[ArrayShape]) -> list[np.ndarray]:
    """For a program that was compiled for several devices, the device that has each element."""
    binding, (_, devices) = program.binding, counts_of(program.module)
    if devices == 1 or not isinstance(binding, ShardedBinding):
        return []
    return binding.joined(
        [
            [np.broadcast_to(np.int16(device), leaf.dimensions) for leaf in leaves]
            for device in range(devices)
        ]
    )


def _paired(
    source: Program, ours: list[_Output], against: Program, theirs: list[_Output]
) -> list[tuple[_Output, _Output]]:
    if any(output.path is None for output in (*ours, *theirs)):
        if len(ours) != len(theirs):
            ours, theirs = ([x for x in outputs if not x.is_state] for outputs in (ours, theirs))
        if len(ours) != len(theirs):
            raise HloLabError(
                f"{source.name} has {count(len(ours), 'output')}, but {against.name} has "
                f"{len(theirs):,}."
            )
        return list(zip(ours, theirs, strict=True))
    own, other = ({_key(output): output for output in outputs} for outputs in (ours, theirs))
    faults = [
        f"only {program.name} has {listing(extra, 4)}"
        for program, has, lacks in ((source, own, other), (against, other, own))
        if (extra := [x.name for key, x in has.items() if key not in lacks and not x.is_state])
    ]
    pairs = [(own[key], output) for key, output in other.items() if key in own]
    if faults:
        raise HloLabError(f"The programs return different structures: {', and '.join(faults)}.")
    if not pairs:
        raise HloLabError(f"{source.name} and {against.name} have no output in common.")
    return pairs


def _key(output: _Output) -> str:
    """Its path, in which a field of an object is like the entry of a dict."""
    return _ATTRIBUTE.sub(r"['\1']", output.path or "")


def _common_type(own: _Output, other: _Output) -> str:
    """Floats keep their types, which set their tolerances. Two integers are compared in one."""
    kinds = own.shape.element_type, other.shape.element_type
    if kinds[0] == kinds[1] or kind_of(kinds[0]) not in ("signed", "unsigned"):
        return kinds[0]
    if kind_of(kinds[0]) != kind_of(kinds[1]):
        return "s64"
    return kinds[1] if is_narrower(own.shape, other.shape) else kinds[0]


def _return(
    program: Program, outputs: Sequence[tuple[_Output, str]], paths: Sequence[str | None]
) -> None:
    """Makes the module return these outputs, each in the element type beside it."""
    module, root = program.module, program.module.entry.root
    declared = program.ready.entry.root.shape
    is_same = [output.number for output, _ in outputs] == list(range(len(list(declared.leaves()))))
    if is_same and not any(x.starts or x.shape.element_type != kind for x, kind in outputs):
        if None in module.output_paths and None not in paths:
            program.rewrite(module.entry.instructions, root.name, paths, module.input_paths)
        return
    writer = Writer(fresh_names(module), root, [])
    writer.shapes[root.name] = declared
    channels = (_CHANNEL.search(x.attributes.text) for x in module.instructions)
    channel = max((int(found[1]) for found in channels if found), default=0)
    names = []
    for output, kind in outputs:
        name = root.name
        for index in output.place:
            shape = writer.shapes[name]
            assert isinstance(shape, TupleShape)
            name = writer.write("get-tuple-element", shape.elements[index], name, index=index)
        if output.starts:
            channel += 1
            name = _joined(writer, name, output, counts_of(module)[1], channel)
        if kind != output.shape.element_type:
            name = writer.write("convert", replace(output.shape, element_type=kind), name)
        names.append(name)
    result = writer.bundle(*names)
    instructions = [*module.entry.instructions, *writer.instructions]
    program.rewrite(instructions, result, paths, module.input_paths)


def _joined(writer: Writer, shard: str, output: _Output, devices: int, channel: int) -> str:
    """Gathers the shards of all devices, and puts each in its place."""
    kind, sizes = output.shape.element_type, writer.array(shard).dimensions
    gathered = writer.write(
        "all-gather",
        ArrayShape(kind, (devices, *sizes)),
        writer.reshaped(shard, (1, *sizes)),
        channel_id=channel,
        replica_groups=f"{{{braced(range(devices))}}}",
        dimensions="{0}",
        use_global_device_ids="true",
    )
    whole = writer.filled(writer.origin, output.shape)
    for device, starts in output.starts.items():
        piece = writer.reshaped(writer.cut(gathered, 0, device, device + 1), sizes)
        indices = map(writer.typed, starts)
        whole = writer.write("dynamic-update-slice", output.shape, whole, piece, *indices)
    return whole
