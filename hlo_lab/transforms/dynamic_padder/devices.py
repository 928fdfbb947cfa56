"""Each device has real sizes of its own, so a collective has to move them, or to compare them."""

from dataclasses import replace

from hlo_lab.ops.collectives import Collective
from hlo_lab.ops.opcodes.exchanges import CollectivePermute
from hlo_lab.transforms.driver import S32
from hlo_lab.transforms.dynamic_padder.site import Part, Site


def across_devices(site: Site) -> Site:
    if isinstance(site.op, CollectivePermute):
        return replace(site, results=[_received(site, each) for each in site.results])
    # A channel changes what the numbers in the groups count. A run has removed it by now.
    if isinstance(site.op, Collective) and not site.op.channel_id:
        _require_one_size(site)
    return site


def _received(site: Site, result: Part) -> Part:
    """A device that is no target gets 0 in place of a size plus 1, and keeps its own."""
    out, sizes = site.out, list(result.sizes)
    route = _attributes(site, "source_target_pairs", "channel_id")
    for axis in result.dynamic:
        got = out.add(site.op.opcode, S32, out.apply("add", sizes[axis], 1), **route)
        sent = out.apply("subtract", got, 1)
        sizes[axis] = out.select(out.compare(got, "EQ", 0), sizes[axis], sent)
    return replace(result, sizes=tuple(sizes))


def _require_one_size(site: Site) -> None:
    out, groups = site.out, _attributes(site, "replica_groups", "device_ids")
    for each in site.operands:
        for axis in each.dynamic:
            wanted, own = f"{out.origin.name}.maximum", out.typed(each.sizes[axis])
            maximum = out.define(wanted, [S32, S32], lambda inner, *xs: inner.apply("maximum", *xs))
            most = out.add("all-reduce", S32, own, **groups, to_apply=maximum)
            message = (
                "needs one real size on all devices of a group, but has {} and {} "
                f"in dimension {axis}"
            )
            site.guard.forbid(out.compare(own, "NE", most), message, most, own)


def _attributes(site: Site, *keys: str) -> dict[str, str]:
    return {key: site.op.attributes[key] for key in keys if key in site.op.attributes}
