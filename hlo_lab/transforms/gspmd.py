"""Writes Shardy's shardings as those of GSPMD, the partitioner of jax before 0.7."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from hlo_lab.ir.attributes import braced, split_commas
from hlo_lab.ir.module import Instruction, Module
from hlo_lab.ir.shapes import TupleShape
from hlo_lab.ir.shardings import Axis, Mesh, span
from hlo_lab.ops.custom_calls import markers, shards
from hlo_lab.ops.faults import Unsupported
from hlo_lab.ops.op import Op
from hlo_lab.ops.table import definition_of
from hlo_lab.transforms.despecializer.expansion import Expansion, expands
from hlo_lab.transforms.devices import sharding_marker, unsharded
from hlo_lab.transforms.driver import Rewritten, Scope, map_instructions, rewrite, rule


def to_gspmd(module: Module) -> Rewritten:
    """The module with `sharding=` and XLA's own markers wherever it had Shardy's."""
    header, enclosing = module.attributes, _enclosing_axes(module)

    @expands(shards.GlobalToLocal, shards.LocalToGlobal, opcodes=["custom-call"])
    def shardy(op: Op, out: Expansion, *operands: str) -> str:
        """This jaxlib partitions with GSPMD, so Shardy's shardings were written as GSPMD's."""
        is_entry = isinstance(op, shards.GlobalToLocal)
        values = [x for name in operands for x in out.parts(name)]
        placed = shards.shardy_shardings(
            op.attributes, "in_shardings" if is_entry else "out_shardings", header
        )
        around = enclosing[out.scope.computation.name]
        results = []
        for x, leaf, (mesh, text) in zip(values, op.shape.leaves(), placed, strict=True):
            inside = around | _manual_axes(out.origin, mesh)
            outer, inner = (_sharding(mesh, text, leaf.rank, axes) for axes in (around, inside))
            before, after = (outer, inner) if is_entry else (inner, outer)
            target = "SPMDFullToShardShape" if is_entry else "SPMDShardToFullShape"
            x = out.add(
                "custom-call", out.shapes[x], x, custom_call_target='"Sharding"', sharding=before
            )
            results.append(
                out.add("custom-call", leaf, x, custom_call_target=f'"{target}"', sharding=after)
            )
        return out.bundle(*results) if isinstance(op.shape, TupleShape) else results[0]

    @rule()
    def constraint(old: Instruction, scope: Scope) -> Instruction | None:
        if not shards.shardy_attribute(old.attributes, "sharding"):
            return None
        try:
            placed = shards.shardy_shardings(old.attributes, "sharding", header)
            ((mesh, text),), (leaf,) = placed, old.shape.leaves()
            sharding = _sharding(mesh, text, leaf.rank, enclosing[scope.computation.name])
        except (ValueError, Unsupported):
            return None  # Such as one on a single device, which has its `sharding=` already.
        attributes = old.attributes.updated(sharding=sharding)
        if definition_of(old) is markers.ShardingConstraint:
            attributes = attributes.without("custom_call_has_side_effect")
            attributes = attributes.updated(custom_call_target='"Sharding"')
            if free := [n for n, axes in enumerate(_dimensions(text)) if "?" in axes]:
                attributes = attributes.updated(backend_config=f'"unspecified_dims={free}"')
        return replace(old, attributes=attributes)

    @rule("custom-call")
    def hint(old: Instruction, scope: Scope) -> Instruction | None:
        is_shardys = old.custom_call_target.startswith("xla.sdy.")
        return sharding_marker.apply(old, scope) if is_shardys else None

    alike = (replace(x, name=shardy.name, reason=shardy.reason) for x in (constraint, hint))
    done = rewrite(module, [shardy, *alike])
    plain = map_instructions(done.module, lambda _, instruction: _inlineable(instruction))
    return replace(done, module=unsharded(plain, keeps_gspmd=True))


def _enclosing_axes(module: Module) -> dict[str, frozenset[str]]:
    """For each computation, the axes that are manual in it."""
    found = dict.fromkeys(module.computations, frozenset[str]())
    pending, seen = [module.entry], {module.entry_name}
    while pending:
        owner = pending.pop()
        entered: dict[str, frozenset[str]] = {}
        for end in owner.instructions:
            if definition_of(end) is shards.LocalToGlobal and end.operands:
                body = owner.by_name[end.operands[0]]
                while body.opcode == "get-tuple-element":
                    body = owner.by_name[body.operands[0]]
                placed = shards.shardy_shardings(end.attributes, "out_shardings", module.attributes)
                entered[body.name] = _manual_axes(end, placed[0][0])
        for caller in owner.instructions:
            for name in {name for _, name in caller.calls} - seen:
                seen.add(name)
                found[name] = found[owner.name] | entered.get(caller.name, frozenset())
                pending.append(module.computations[name])
    return found


def _manual_axes(border: Instruction, mesh: Mesh) -> frozenset[str]:
    axes = mesh.axes(shards.shardy_attribute(border.attributes, "manual_axes"))
    return frozenset(axis.name for axis in axes)


def _dimensions(text: str) -> Sequence[str]:
    return next((split_commas(x[1:-1]) for x in split_commas(text) if x.startswith("[")), [])


def _sharding(mesh: Mesh, text: str, rank: int, manual: Collection[str]) -> str:
    """Shardy's `[{"x"}, {}]` as the value of `sharding=`, where these axes are manual."""
    dimensions, rest = mesh.split(text)
    if "unreduced" in rest:
        raise Unsupported("has an unreduced sharding, which GSPMD lacks")
    tiles = [[x for x in axes if x.name not in manual] for axes in dimensions or [[]] * rank]
    own = [Axis(name, 1, size) for name, size in mesh.sizes.items() if name in manual]
    if own and span(own) == mesh.devices.count:
        return "{manual}"
    devices = mesh.arranged([*tiles, own])
    *sizes, manuals, copies = devices.shape
    if math.prod(sizes) * manuals == 1:
        return "{replicated}"
    subgroups = {k: size for k, size in (("manual", manuals), ("replicated", copies)) if size > 1}
    grid = ",".join(map(str, [*sizes, *subgroups.values()]))
    last = f" last_tile_dims={{{', '.join(subgroups)}}}" if subgroups else ""
    return f"{{devices=[{grid}]{braced(devices.ravel().tolist())[1:-1]}{last}}}"


def _inlineable(call: Instruction) -> Instruction:
    """Shardy keeps the body of a manual region whole, and GSPMD has to see into it."""
    if not any("xla.sdy.manual_computation_body" in name for _, name in call.calls):
        return call
    return replace(call, attributes=call.attributes.without("frontend_attributes"))
