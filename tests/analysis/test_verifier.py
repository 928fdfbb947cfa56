"""The rules of XLA's verifier beyond shapes. Each case is a valid module and one edit that breaks it."""

import numpy as np
import pytest

import hlo_lab as hl
from support import SUM, entry, xla_text

X = "x = f32[4] parameter(0)"
T = "t = token[] after-all()"
FLIP = "flip {\n a = f32[4] parameter(0)\n ROOT b = f32[4] negate(a)\n}\n"
STOP = "stop {\n c = f32[4] parameter(0)\n ROOT no = pred[] constant(false)\n}\n"
KEEP = "keep {\n ROOT k = f32[4] parameter(0)\n}\n"
ALIAS = "output_to_operand_aliasing={{}: (0, {})}"
STATE = "((f32[4]), f32[4], s32[])"
SENT = "(f32[4], u32[], token[])"


def module(*lines, before="", header=""):
    return entry(X, *lines, before=before, header=header)


def errors(text):
    return [found for found in hl.check(text) if found.severity == "error"]


def on_thread(computation, thread):
    return f'{computation.rstrip()}, execution_thread="{thread}"\n'


PAIRS = {
    "all-reduce": ("f32[4]", ", to_apply=sum"),
    "all-gather": ("(f32[4], f32[4])", ", dimensions={0}"),
    "collective-permute": ("(f32[4], f32[4])", ", source_target_pairs={{0,0}}"),
    "copy": ("(f32[4], f32[4], u32[])", ""),
    "negate": (STATE, ""),
    "async": (STATE, ", calls=flip"),
}


def pair(stem):
    shape, attributes = PAIRS[stem]
    start = f"s = {shape} {stem}-start(x){attributes}"
    return module(start, f"d = f32[4] {stem}-done(s)", before=SUM + FLIP)


ASYNC = pair("async")
TRANSFERS = module(
    T,
    f"s = {SENT} send(x, t), channel_id=1, is_host_transfer=true",
    "d = token[] send-done(s), channel_id=1, is_host_transfer=true",
    f"r = {SENT} recv(d), channel_id=2, is_host_transfer=true",
    "rd = (f32[4], token[]) recv-done(r), channel_id=2, is_host_transfer=true",
)
FUSION = module("f = f32[4] fusion(x), kind=kLoop, calls=flip", before=FLIP)
LOOP = module("w = f32[4] while(x), condition=stop, body=flip", before=FLIP + STOP)
BRANCHES = module(
    "i = s32[] constant(0)",
    "w = f32[4] conditional(i, x, x), branch_computations={flip, keep}",
    before=FLIP + KEEP,
)
COMPOSITE = module(
    "r = f32[4] call(x), to_apply=flip, is_composite=true, frontend_attributes="
    '{composite.attributes={k = 1 : i32}, composite.name="my.flip", composite.version="2"}',
    before=FLIP,
)
PINNED = module(
    f'pin = b(f32[4]) custom-call(x), custom_call_target="Pin", {ALIAS}',
    "both = (b(f32[4]), f32[4]) tuple(pin, x)",
    "got = b(f32[4]) get-tuple-element(both), index=0",
    f'new = b(f32[4]) custom-call(got), custom_call_target="fill", {ALIAS}',
    f'r = f32[4] custom-call(new), custom_call_target="Unpin", {ALIAS}',
)
REDUCE = module(
    "r = f32[4] all-reduce(x), replica_groups={{0,1},{2,3}}, to_apply=sum",
    before=SUM,
    header=", replica_count=4, num_partitions=2",
)
GLOBAL = REDUCE.replace("count=4", "count=2").replace(
    "to_apply", "channel_id=1, use_global_device_ids=true, to_apply"
)
TILED = module("r = f32[4] negate(x), sharding={devices=[2]<=[2]}", header=", num_partitions=2")
ALIASED = module(
    "y = f32[2] parameter(1)",
    "r = (f32[4], f32[2]) tuple(x, y)",
    header=", input_output_alias={ {0}: (0, {}, must-alias), {1}: (1, {}, may-alias) }",
)
KERNEL = module(
    'r = (f32[4], s32[]) custom-call(x), custom_call_target="k", '
    "operand_layout_constraints={f32[4]{0}}, output_to_operand_aliasing={{0}: (0, {})}"
)
IN_PLACE = module(
    "i = s32[] constant(0)",
    "at = (s32[]) tuple(i)",
    "ats = ((s32[]), (s32[])) tuple(at, at)",
    "r = f32[4] collective-permute(x, x, ats, ats), source_target_pairs={{0,1},{0,2},{1,0}}, "
    "slice_sizes={{2},{2}}",
)


def sharded(text, *shardings):
    """With a sharding on the root of `flip`, and another on its caller."""
    inner = text.replace("negate(a)", f"negate(a), sharding={{{shardings[0]}}}")
    return inner.removesuffix("\n}\n") + f", sharding={{{shardings[1]}}}\n}}\n"


# The valid text, a part of it, what replaces that part, the code, and words of the message.
CASES = [
    *((pair(s), f"d = f32[4] {s}-done(s)", "d = f32[4] abs(x)", "verifier.pair", f"s has no {s}-done") for s in PAIRS),
    *((pair(s), "d = ", f"again = f32[4] {s}-done(s)\nd = ", "verifier.pair", "continued by again") for s in PAIRS),
    *((pair(s), f"{s}-start(x){PAIRS[s][1]}", "parameter(1)", "verifier.pair", f"d needs its {s}-start") for s in PAIRS),
    (pair("all-reduce"), "d = ", "early = f32[4] abs(s)\nd = ", "verifier.pair", "early cannot use it"),
    (pair("all-gather"), "all-gather-done", "collective-permute-done", "verifier.pair", "its collective-permute-start"),
    (pair("negate"), "negate-done", "abs-done", "verifier.pair", "s began a negate"),
    (ASYNC, "d = f32[4] async-done(s)", f"u = {STATE} async-update(s)", "verifier.pair", "u has no async-done"),
    (ASYNC, "d = f32[4] async-done(s)", f"d = ({STATE}) tuple(s)", "verifier.pair", "s has no async-done"),
    (ASYNC, "done(s)", "done(s), calls=sum", "verifier.pair", "but s calls flip"),
    (ASYNC, "done(s)", 'done(s), async_execution_thread="host"', "verifier.pair", "s is on main"),
    (ASYNC, f"{STATE} async-start(x)", "((), f32[4], s32[]) async-start()", "verifier.pair", "lacks 1 operand"),
    (ASYNC, "ROOT b = f32[4] negate(a)", "n = f32[4] abs(a)\nROOT b = f32[4] negate(n)", "verifier.async", "also has n"),
    (TRANSFERS, "send-done(s), channel_id=1", "send-done(s), channel_id=3", "verifier.pair", "but s has 1"),
    (TRANSFERS, "done(r), channel_id=2, is_host_transfer=true", "done(r), channel_id=2", "verifier.pair", "on both"),
    (TRANSFERS, "rd = ", f"kept = ({SENT}) tuple(r)\nrd = ", "verifier.pair", "only by its recv-done"),
    (TRANSFERS, "channel_id=2", "channel_id=1", "verifier.channel", "differs in its opcode"),
    (FUSION, "f = ", "g = f32[4] fusion(x), kind=kLoop, calls=flip\nf = ", "verifier.fusion", "as g does"),
    (FUSION, "ROOT b", "idle = f32[4] abs(a)\nROOT b", "verifier.fusion", "idle has no user"),
    (FUSION, "negate(a)", "negate(a)\nlate = f32[4] abs(b)", "verifier.fusion", "b is the root"),
    *((text, FLIP, on_thread(FLIP, "host"), "verifier.thread", "flip, which is on host") for text in (FUSION, LOOP, BRANCHES)),
    (COMPOSITE, '"my.flip"', '""', "verifier.call", "needs a composite.name"),
    (COMPOSITE, 'version="2"', 'version="two"', "verifier.call", "but has 'two'"),
    (COMPOSITE, "{k = 1 : i32}", '""', "verifier.call", "empty composite.attributes"),
    (PINNED, f'"Pin", {ALIAS}', '"Pin"', "verifier.buffer", "calls Pin, and needs"),
    (PINNED, f'"Unpin", {ALIAS}', '"Unpin"', "verifier.buffer", "calls Unpin, and needs"),
    (PINNED, f'"Pin", {ALIAS}', '"CreateBuffer"', "verifier.buffer", "takes nothing"),
    (PINNED, f'"fill", {ALIAS}', '"fill"', "verifier.buffer", "of operand 0 once"),
    (PINNED, f'custom-call(got), custom_call_target="fill", {ALIAS}', 'custom-call(x), custom_call_target="fill"', "verifier.buffer", "of its result once"),
    (PINNED, "new = ", "sum = b(f32[4]) add(got, got)\nnew = ", "verifier.buffer", "add cannot take"),
    (PINNED, "new = ", f'other = b(f32[4]) custom-call(pin), custom_call_target="fill", {ALIAS}\nnew = ', "verifier.buffer", "one writer, but has other, new"),
    (PINNED, "new = ", "given = b(f32[4]) parameter(1)\nnew = ", "verifier.buffer", "the entry cannot take"),
    (PINNED, "new = ", "lost = (f32[4]) tuple(got)\nnew = ", "verifier.buffer", "give (b(f32[4]))"),
    (REDUCE, "replica_count=4", "replica_count=8", "verifier.groups", "has 4 replicas in replica_groups"),
    (REDUCE, "{{0,1},{2,3}}", "[2,4]<=[8]", "verifier.groups", "has 8 replicas"),
    (REDUCE, "{2,3}}", "{2,3},{}}", "verifier.groups", "an empty group"),
    (REDUCE, "to_apply", "channel_id=0, to_apply", "verifier.groups", "channel_id from 1"),
    (REDUCE, "r = ", "q = f32[4] all-reduce(x), constrain_layout=true, to_apply=sum\nr = ", "verifier.all-reduce", "r then needs"),
    (GLOBAL, "num_partitions=2", "num_partitions=4", "verifier.groups", "has 4 devices"),
    (GLOBAL, "channel_id=1, ", "", "verifier.groups", "needs a channel_id"),
    (GLOBAL, "{{0,1},{2,3}}", "{}", "verifier.groups", "needs groups"),
    (module("r = f32[8] all-gather(x), dimensions={0}", header=", replica_count=2"), "count=2", "count=4", "verifier.groups", "its groups have 4"),
    (module("r = f32[8] all-gather(x), channel_id=1, replica_groups={{0}}, dimensions={0}", header=", num_partitions=2"), "f32[8]", "f32[16]", "verifier.groups", "its groups have 2"),
    (module("r = f32[4] all-to-all(x), channel_id=1, dimensions={0}", header=", num_partitions=2"), "partitions=2", "partitions=3", "verifier.groups", "among 3"),
    (module("r = (f32[4], f32[4]) all-to-all(x, x), replica_groups={{0,1}}"), "{0,1}", "{0,1,2}", "verifier.groups", "its groups have 3"),
    (module("r = f32[4] collective-permute(x), source_target_pairs={{0,1}}", header=", replica_count=2"), "{0,1}", "{0,2}", "verifier.groups", "names replica 2"),
    (module("r = f32[4] collective-permute(x), channel_id=1, source_target_pairs={{3,1}}", header=", replica_count=2, num_partitions=4"), "{3,1}", "{4,1}", "verifier.groups", "names partition 4"),
    (module("s = ((f32[4]), f32[2]) reduce-scatter-start(x), replica_groups={{0,1}}, dimensions={0}, to_apply=sum", "d = f32[2] reduce-scatter-done(s)", before=SUM, header=", replica_count=2"), "count=2", "count=4", "verifier.groups", "replica_count=4"),
    (TILED, "partitions=2", "partitions=4", "verifier.sharding", "over 2 devices"),
    (TILED, "<=[2]", "0,2", "verifier.sharding", "onto device 2"),
    (TILED, "devices=[2]<=[2]", "maximal device=2", "verifier.sharding", "onto device 2"),
    (sharded(LOOP, "devices=[2]0,1", "devices=[2]<=[2]"), "0,1}", "1,0}", "verifier.sharding", "one sharding for its state"),
    (sharded(BRANCHES, 'replicated metadata={op_name="a"}', "replicated"), "{replicated}", "{maximal device=0}", "verifier.sharding", "one sharding for its result"),
    (ALIASED, "{1}: (1,", "{2}: (1,", "verifier.alias", "the part {2} of the result"),
    (ALIASED, "(1, {}", "(2, {}", "verifier.alias", "names parameter 2"),
    (ALIASED, "(1, {}", "(0, {}", "verifier.alias", "already takes"),
    (ALIASED, "{1}: (1,", "{}: (1,", "verifier.alias", "is a tuple"),
    (ALIASED, "{0}: (0,", "{1}: (0,", "verifier.alias", "puts f32[2] in parameter 0's f32[4]"),
    (ALIASED, "may-alias) }", "may-alias) }, buffer_donor={ (1, {}) }", "verifier.alias", "buffer_donor in the header"),
    (KERNEL, "{{0}: (0", "{{1}: (0", "verifier.alias", "puts s32[] in operand 0's f32[4]"),
    (KERNEL, "(0, {})", "(0, {1})", "verifier.alias", "the part {1} of operand 0"),
    (FUSION.replace("calls=flip", f"calls=flip, {ALIAS}"), "(0, {})", "(1, {})", "verifier.alias", "names operand 1"),
    (KERNEL, "{f32[4]{0}}", "{f32[5]{0}}", "verifier.custom-call", "for (f32[5])"),
    (KERNEL, '"k"', '"k", api_version=API_VERSION_UNSPECIFIED', "verifier.custom-call", "names no version"),
    (module('r = u64[] custom-call(), custom_call_target="GetRngSeed"'), "u64", "u32", "verifier.custom-call", "gives u64[]"),
    (module('r = (f32[4], (f32[4])) parameter(1), origin={({"a"}, ({"b" {0}}))}'), '({"b" {0}})', '{"b"}', "verifier.origin", "not nested"),
    (module("r = (f32[4], f32[]) parameter(1), parameter_replication={true,false}"), "true,", "", "verifier.parameter", "needs 2 flags"),
    (module("a = f32[4] abs(x), control-predecessors={x}", "r = f32[4] abs(a)"), "{x}", "{r}", "verifier.order", "not defined before it"),
    (module("r = u8[4] iota(), iota_dimension=0"), "u8", "pred", "verifier.iota", "pred[4]"),
    (module("z = f32[] constant(0)", "r = f32[4] rng(z, z), distribution=rng_normal"), "r = f32", "r = f16", "verifier.rng", "operands are f32"),
    (module("w = f64[4] convert(x)", "r = s64[4] bitcast-convert(w)"), "s64", "c64", "verifier.bitcast-convert", "complex"),
    (module("m = f32[2,2] reshape(x)", "i = s32[2] constant({0,1})", "r = f32[] gather(m, i), offset_dims={}, collapsed_slice_dims={0,1}, start_index_map={0,1}, index_vector_dim=0, slice_sizes={1,1}"), "slice_dims={0,1}", "slice_dims={1,0}", "verifier.gather", "rising order"),
    (module("m = bf16[2,2] parameter(1)", "k = bf16[2,1] parameter(2)", "one = bf16[] constant(1)", "r = f32[2,2] scaled-dot(m, m, k, one), lhs_contracting_dims={1}, rhs_contracting_dims={0}"), "k, one", "one, one", "verifier.scaled-dot", "not a scalar"),
    (module("r = pred[4] compare(x, x), direction=LT, type=FLOAT"), "FLOAT", "UNSIGNED", "verifier.compare", "does not fit f32[4]"),
    (module("u = u8[4] convert(x)", "r.1 = pred[4] compare(u, u), direction=LT, type=UNSIGNED"), "UNSIGNED", "SIGNED", "shape.compare", "needs type=UNSIGNED"),
    (pair("all-reduce"), "s = f32[4]", "s = (f32[4], f32[4])", "verifier.all-reduce", "operands give f32[4]"),
    (module(T, "r = f32[4] add-dependency(x, t)"), "x, t", "x, x", "shape.add-dependency", "needs token[]"),
    (module(T, "r = token[] outfeed(x, t), outfeed_shape=f32[4]"), "shape=f32[4]", "shape=f32[5]", "shape.outfeed", "outfeed_shape=f32[5]"),
    (IN_PLACE, "{1,0}}", "{0,3}}", "shape.collective-permute", "source 0 more than 2 times"),
    (IN_PLACE, "ats, ats", "ats, i", "shape.collective-permute", "output offsets in tuples of 1"),
    (IN_PLACE, "x, x, ats", "at, x, ats", "shape.collective-permute", "two arrays or two tuples"),
    (module("n = s32[2,1] parameter(1)", "r = f32[4] ragged-all-to-all(x, x, n, n, n, n), replica_groups={{0,1}}"), "[2,1]", "[2,1,1]", "shape.ragged-all-to-all", "rank 1 or 2"),
]  # fmt: skip


@pytest.mark.parametrize(("valid", "old", "new", "code", "words"), CASES, ids=[x[4] for x in CASES])
def test_one_edit_breaks_a_rule(valid, old, new, code, words):
    assert "ENTRY" in xla_text(valid)
    assert errors(valid) == []
    found = errors(valid.replace(old, new))
    assert {error.code for error in found} == {code}
    assert any(words in error.message for error in found), found


IN_FLIGHT = f"""
stop {{\n c = ({STATE}) parameter(0)\n ROOT no = pred[] constant(false)\n}}
step {{
  before = ({STATE}) parameter(0)
  pending = {STATE} get-tuple-element(before), index=0
  value = f32[4] negate-done(pending)
  again = {STATE} negate-start(value)
  ROOT after = ({STATE}) tuple(again)
}}
"""
TWO_OPS = ASYNC.replace("ROOT b = f32[4] negate(a)", "n = f32[4] abs(a)\nROOT b = f32[4] negate(n)")
VALID = {
    "a pair across a loop": module(
        f"s = {STATE} negate-start(x)",
        f"packed = ({STATE}) tuple(s)",
        f"w = ({STATE}) while(packed), condition=stop, body=step",
        f"last = {STATE} get-tuple-element(w), index=0",
        "d = f32[4] negate-done(last)",
        before=IN_FLIGHT,
    ),
    "several ops on another thread": TWO_OPS.replace("=flip", '=flip, async_execution_thread="h"'),
    "a group of collectives": TWO_OPS.replace(
        "=flip", '=flip, frontend_attributes={_collectives_group=""}'
    ),
    "a call to another thread": module(
        "r = f32[4] call(x), to_apply=flip", before=on_thread(FLIP, "host")
    ),
    "a thread that the start hands down": module(
        f's = {STATE} async-start(x), calls=inner, async_execution_thread="host"',
        "d = f32[4] async-done(s)",
        before=FLIP
        + on_thread(
            "inner {\n p = f32[4] parameter(0)\n f = f32[4] fusion(p), kind=kLoop, calls=flip\n}",
            "host",
        ),
    ),
    "groups and no count": REDUCE.replace("replica_count=4, ", ""),
    "a count of 1": REDUCE.replace("replica_count=4", "replica_count=1"),
    "a sharding and no count": TILED.replace(", num_partitions=2", ""),
    "copies in another order": sharded(
        LOOP,
        "devices=[2,2]0,1,2,3 last_tile_dim_replicate",
        "devices=[2,2]1,0,3,2 last_tile_dims={replicated}",
    ),
    "an effect in a fusion": FUSION.replace("ROOT b", f"{T}\no = token[] outfeed(a, t)\nROOT b"),
    "a comparison of 2020": module("lt.7 = pred[4] compare(x, x), direction=LT, type=UNSIGNED"),
    "a start of 2021": pair("all-reduce")
    .replace("s = f32[4]", "s = (f32[4], f32[4])")
    .replace("HloModule m", "HloModule m.12"),
    "one line of a pair": "d = f32[4] all-reduce-done(f32[4] %start)\n",
}


@pytest.mark.parametrize("name", VALID)
def test_what_only_seems_to_break_a_rule(name):
    assert errors(VALID[name]) == []


def test_an_error_points_at_its_attribute():
    (found,) = errors(TILED.replace("partitions=2", "partitions=4"))
    row, carets = found.excerpt.split("\n")
    assert (found.instruction, found.line) == ("r", 4)
    assert row[carets.index("^") :].startswith("sharding=")


@pytest.mark.parametrize("on", ["cpu", "reference"])
def test_a_broken_rule_leaves_the_value_defined_and_the_run_says_so(on):
    run = hl.run(FUSION.replace("ROOT b", "idle = f32[4] abs(a)\nROOT b"), [[1, 2, 3, 4]], on=on)
    np.testing.assert_array_equal(run.outputs[0], [-1, -2, -3, -4])
    assert any("error[verifier.fusion]: idle" in note for note in run.notes)


def test_a_header_that_contradicts_the_entry():
    text = module(header=", entry_computation_layout={(f32[5]{0})->f32[4]{0}}")
    (found,) = errors(text)
    assert found.code == "verifier.header"
    assert "takes (f32[5]), but it takes (f32[4])" in found.message
    assert hl.run(text, [[1, 2, 3, 4]]).outputs[0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("stem", ["copy", "collective-permute", "all-gather"])
def test_a_start_that_is_only_taken_apart_has_no_done(stem):
    text = pair(stem).replace(f"{stem}-done(s)", "get-tuple-element(s), index=1")
    assert [(x.code, x.instruction) for x in errors(text)] == [("verifier.pair", "s")]
