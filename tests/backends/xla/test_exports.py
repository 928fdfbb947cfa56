"""A module means the same after a trip through a proto or StableHLO, of any version of XLA."""

import io
import os
import threading

import jax
import jax.extend.mlir
import numpy as np
import pytest
from jax._src.interpreters.mlir import make_ir_context
from jaxlib import _hlo, xla_client
from jaxlib.mlir import ir

import hlo_lab as hl
from hlo_lab.inputs.protos import wire
from support import SUM, entry, shared

EXPORTS = pytest.mark.parametrize("export", ["to_proto", "to_stablehlo"])
TOTAL = "x = f32[] parameter(0)", "y = f32[] all-reduce(x), replica_groups={}, to_apply=sum"


def trip(text, export):
    return hl.load(getattr(hl.load(text), export)())


def jaxlibs_proto(text):
    return _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()


@EXPORTS
@pytest.mark.parametrize("on", ["cpu", "reference"])
def test_an_all_reduce_keeps_its_result(export, on):
    back = trip(entry(*TOTAL, before=SUM, header=", replica_count=4"), export)
    assert [x.item() for (x,) in hl.run(back, [2], on=on).per_device] == [8] * 4


@EXPORTS
@pytest.mark.parametrize("attributes", ["", ', frontend_attributes={own="1,2"}'])
def test_every_field_of_the_header_survives(export, attributes):
    header = (
        ", is_scheduled=true, input_output_alias={ {1}: (0, {}, must-alias) }, buffer_donor={ (1, {}) }"
        ", alias_passthrough_params=true"
        ", entry_computation_layout={(f32[2,2]{0,1}, f32[2]{0})->(f32[2]{0}, f32[2,2]{0,1})}"
        ", allow_spmd_sharding_propagation_to_parameters={true,false}"
        ", allow_spmd_sharding_propagation_to_output={false,true}"
        f", replica_count=2, num_partitions=3{attributes}"
    )
    lines = "x = f32[2,2] parameter(0)", "y = f32[2] parameter(1)"
    text = entry(*lines, "r = (f32[2], f32[2,2]) tuple(y, x)", header=header)
    assert dict(trip(text, export).attributes) == dict(hl.load(text).attributes)


def test_other_tools_find_the_numbers_of_devices_where_they_look():
    m = hl.load(entry(*TOTAL, before=SUM, header=", replica_count=2, num_partitions=3"))
    assert "mhlo.num_partitions = 3 : i32, mhlo.num_replicas = 2 : i32" in m.to_stablehlo()
    expected = xla_client.DeviceAssignment.create(np.arange(6).reshape(2, 3))
    assert bytes(wire.Message("HloModule", m.to_proto()).payloads("device_assignment")[0]) == (
        expected.serialize()
    )


def test_too_many_devices_to_list():
    back = trip(entry(*TOTAL, before=SUM, header=", replica_count=2000000000"), "to_proto")
    assert back.attributes["replica_count"] == "2000000000"


@pytest.mark.parametrize(
    ("root", "alias", "flat"),
    [
        ("(f32[3]) tuple(b)", "{0}: (0, {1}, may-alias)", "{}: (1, {}, may-alias)"),
        ("(f32[2], (f32[3])) tuple(a, (f32[3]) tuple(b))", "{1,0}: (0, {1}, may-alias)", "{1}: (1, {}, may-alias)"),
    ],
)  # fmt: skip
def test_an_alias_follows_its_leaf_when_stablehlo_flattens_tuples(root, alias, flat):
    text = entry(
        "p = (f32[2], f32[3]) parameter(0)",
        "a = f32[2] get-tuple-element(p), index=0",
        "b = f32[3] get-tuple-element(p), index=1",
        f"r = {root}",
        header=f", input_output_alias={{ {alias} }}, buffer_donor={{ (0, {{0}}) }}",
    )
    header = trip(text, "to_stablehlo").attributes
    assert (header["input_output_alias"], header["buffer_donor"]) == (
        f"{{ {flat} }}",
        "{ (0, {}) }",
    )


def test_stablehlo_from_jax_keeps_its_number_of_partitions():
    mesh = jax.sharding.AbstractMesh((4,), ("x",))
    x = jax.ShapeDtypeStruct((8,), "f4", sharding=jax.NamedSharding(mesh, jax.P("x")))
    lowered = jax.jit(lambda x: -x).trace(x).lower(lowering_platforms=("cpu",))
    for source in (lowered, lowered.as_text(), lowered.compiler_ir()):
        assert hl.load(source).attributes["num_partitions"] == "4"


def with_fields(text, name, fields):
    """jaxlib's proto of the text, with more fields on one instruction."""

    def add(data):
        is_named = wire.Message("HloInstruction", data).text("name") == name
        return bytes(data) + (fields if is_named else b"")

    proto = memoryview(jaxlibs_proto(text))
    return wire.with_changed(proto, 3, lambda computation: wire.with_changed(computation, 2, add))


def number(field, value):
    return wire.tag(field, wire.VARINT) + wire.varint(value)


SUM_OF_IDS = entry(
    "x = f32[] convert(u32[] replica-id())",
    "y = f32[] all-reduce(x), replica_groups={}, to_apply=sum",
    before=SUM,
)


@pytest.mark.parametrize("on", ["cpu", "reference"])
def test_iota_groups_as_xla_wrote_them_in_2025(on):
    iota = number(1, 2) + number(2, 2) + number(3, 2) + number(3, 2) + number(4, 1) + number(4, 0)
    m = hl.load(with_fields(SUM_OF_IDS, "y", wire.delimited(87, wire.delimited(2, iota))))
    assert [x.item() for (x,) in hl.run(m, on=on).per_device] == [2, 4, 2, 4]


@pytest.mark.parametrize("on", ["cpu", "reference"])
def test_the_shared_protos_with_iota_groups(on):
    pytest.importorskip("google.protobuf", reason="these are text protos")
    run = hl.run(shared("faults/iota_groups_2025.pb"), on=on)
    assert [x.item() for (x,) in run.per_device] == [1, 1, 5, 5]
    rows = hl.PerDevice([[n, n] for n in range(4)])
    run = hl.run(shared("faults/iota_groups_2025.pbtxt"), [rows], on=on)
    assert [x.tolist() for (x,) in run.per_device] == [[0, 0, 1, 1]] * 2 + [[2, 2, 3, 3]] * 2


def test_a_custom_calls_config_as_xla_wrote_it_in_2019():
    text = entry('y = f32[] custom-call(), custom_call_target="f"')
    m = hl.load(with_fields(text, "y", wire.delimited(53, b"settings")))
    assert m["y"].attributes["backend_config"] == '"settings"'


@pytest.mark.parametrize("on", ["cpu", "reference"])
def test_a_comparison_order_from_a_newer_xla(on):
    text = entry("x = f32[] parameter(0)", "y = f32[] parameter(1)", "c = pred[] compare(x, y), direction=LT")  # fmt: skip
    m = hl.load(with_fields(text, "c", wire.delimited(72, b"") + wire.delimited(102, b"TOTAL")))
    assert hl.run(m, [-0.0, 0.0], on=on).outputs[0]


def test_a_field_from_the_future_is_not_passed_over():
    m = hl.load(with_fields(SUM_OF_IDS, "y", number(900, 1)))
    with pytest.raises(hl.HloLabError, match="y has field 900, from a newer XLA"):
        hl.run(m)


@pytest.fixture
def secret(tmp_path):
    """A named pipe, which tells whether anything opened it."""
    path, opened = tmp_path / "secret.py", []
    os.mkfifo(path)

    def serve():
        while not is_over.is_set():
            try:
                pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
            except OSError:  # It has no reader.
                is_over.wait(0.005)
            else:
                opened.append(os.write(pipe, b"first\nthe password\n"))
                os.close(pipe)

    is_over = threading.Event()
    thread = threading.Thread(target=serve)
    thread.start()
    yield path
    is_over.set()
    thread.join()
    assert not opened


def function(line):
    return f"func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{\n  {line}\n  return %x : tensor<2xf32>\n}}\n"


INVALID = "%0 = stablehlo.negate %x : (tensor<2xf32>) -> tensor<3xf32>"
UNCONVERTIBLE = "%0 = stablehlo.real_dynamic_slice %x, %i, %i, %i : (tensor<2xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>"  # fmt: skip


@pytest.mark.parametrize(
    "place", ['"{}":2:1', '"f"("{}" : 2 : 1)', 'callsite("{0}":2:1 at "{0}":1:1)']
)
def test_invalid_stablehlo_opens_no_file(place, secret):
    with pytest.raises(hl.HloLabError, match=r"(?s)secret\.py:2:1.*stablehlo\.negate"):
        hl.load(function(f"{INVALID} loc({place.format(secret)})"))


@pytest.mark.parametrize("form", ["text", "bytecode", "object"])
def test_stablehlo_that_xla_cannot_convert_opens_no_file(form, secret):
    source = f"""func.func @main(%x: tensor<2xf32>, %i: tensor<1xi32>) -> tensor<?xf32> {{
      {UNCONVERTIBLE} loc("{secret}":2:1)
      return %0 : tensor<?xf32> }}"""
    if form != "text":
        source = ir.Module.parse(source, make_ir_context())
    if form == "bytecode":
        source.operation.write_bytecode(stream := io.BytesIO())
        source = stream.getvalue()
    with pytest.raises(hl.HloLabError, match="real_dynamic_slice") as caught:
        hl.load(source)
    assert "/dev/null" not in str(caught.value)


@pytest.mark.parametrize("has_tables", [False, True])
def test_an_export_that_fails_opens_no_file(has_tables, secret):
    tables = f"""FileNames\n1 "{secret}"\n\nFunctionNames\n1 "f"\n\nFileLocations
1 {{file_name_id=1 function_name_id=1 line=2 end_line=2 column=1 end_column=2}}\n\nStackFrames
1 {{file_location_id=1 parent_frame_id=1}}\n\n"""
    place = "stack_frame_id=1" if has_tables else f'source_file="{secret}" source_line=2'
    text = entry(
        "x = f32[2] parameter(0)",
        f'y = f32[3] negate(x), metadata={{op_name="y" {place}}}',
        before=tables if has_tables else "",
    )
    with pytest.raises(hl.HloLabError, match=r"stablehlo\.negate|mhlo\.negate"):
        hl.load(text).to_stablehlo()


def test_a_location_keeps_its_file_name():
    text = function('%0 = stablehlo.negate %x : tensor<2xf32> loc("my \\"net\\".py":7:1)')
    assert hl.load(text.replace("return %x", "return %0")).entry.root.source == ('my "net".py', 7)


TURNING = entry("x = f32[2,3,4]{2,0,1} parameter(0)", "y = f32[4,6]{0,1} bitcast(x)")


@pytest.mark.parametrize("on", ["cpu", "reference"])
@pytest.mark.parametrize("writer", ["hlo-lab", "jaxlib"])
def test_a_bitcast_keeps_the_meaning_of_its_layouts(writer, on):
    if writer == "jaxlib":
        code = jax.extend.mlir.hlo_to_stablehlo(jaxlibs_proto(TURNING))
    else:
        code = hl.load(TURNING).to_stablehlo()
        assert "mhlo.bitcast" not in code
    x = np.arange(24, dtype="f4").reshape(2, 3, 4)
    (found,) = hl.run(hl.load(code), [x], on=on).outputs
    np.testing.assert_array_equal(found, x.transpose(1, 0, 2).reshape(6, 4).T)


def test_a_compiled_program_keeps_its_values_in_stablehlo():
    def mixed(a, b):
        return jax.numpy.einsum("abc,dbc->bad", a, b)

    args = list(np.random.default_rng(0).normal(size=(2, 2, 3, 4)).astype("f4"))
    code = hl.load(jax.jit(mixed).lower(*args).compile()).to_stablehlo()
    np.testing.assert_allclose(hl.run(code, args).outputs[0], mixed(*args), rtol=1e-5)


def test_groups_on_a_mesh_are_listed_for_stablehlo():
    groups = "replica_groups=mesh['a'=2,'b'=2] {'a'}"
    text = entry("x = f32[] parameter(0)", f"y = (f32[], f32[]) all-to-all(x, x), {groups}")
    run = hl.run(trip(text, "to_stablehlo"), [hl.PerDevice([0, 1, 2, 3])])
    assert [[x.item() for x in outputs] for outputs in run.per_device] == [[0, 2], [1, 3]] * 2
