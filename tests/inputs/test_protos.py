"""Protos in and out. Expected values are what jaxlib itself writes."""

import os
import re
from pathlib import Path

import jax  # noqa: F401 (jaxlib needs it loaded first)
import jaxlib
import ml_dtypes
import numpy as np
import pytest
from jaxlib import _hlo

import hlo_lab as hl
from hlo_lab.inputs.protos import schema, wire
from support import EXAMPLE_LOG, NEGATE, entry, python, shared
from support.samples import TEXT_PROTO

MODULE = hl.upgrade(EXAMPLE_LOG).module


def jaxlibs_proto(text):
    return _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()


def test_binary_protos_of_each_kind():
    text = MODULE.to_text()
    proto = jaxlibs_proto(text)
    printed = _hlo.HloModule.from_serialized_hlo_module_proto(proto).to_string()
    for data in (proto, wire.delimited(1, proto), wire.delimited(1, wire.delimited(1, proto))):
        m = hl.load(data)
        assert (m, m.findings, m.inputs) == (hl.load(printed), (), None)


def test_export_keeps_names_and_large_constants():
    text = entry(
        f"c = s32[40] constant({{{', '.join(map(str, range(40)))}}})", "d = s32[40] negate(c)"
    )
    data = hl.load(text).to_proto()
    assert _hlo.HloModule.from_serialized_hlo_module_proto(data).name == "m"
    assert hl.load(data)["c"].literal.endswith("38, 39}")
    assert hl.load(hl.load(EXAMPLE_LOG).to_proto())["gather.24"].shape.is_dynamic


@pytest.mark.parametrize("export", ["to_proto", "to_stablehlo"])
@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("c = f32[40] constant({...})", "the data of c was left out"),
        ("y = f32[] abs(gone)", "gone, which is not defined"),
        ("p = f32[] parameter(2)", "no parameter 0"),
        ("p = f32[2] parameter(0)\n  q = f32[2] reverse(p)\n  r = f32[2] abs(q)", "XLA rejects q"),
        ("p = f32[] frobnicate()", "XLA rejects p"),
    ],
)
def test_what_cannot_be_exported(export, line, reason):
    with pytest.raises(hl.HloLabError, match=reason):
        getattr(hl.load(entry(line)), export)()


@pytest.mark.parametrize(
    "form", ["{}", "hlo_module {{\n{}}}", "Failed: hlo {{ hlo_module {{ {} }} }} (sorry)"]
)
def test_text_protos(form):
    text = form.format(TEXT_PROTO)
    m = hl.load("A log line.\n" + text + "\nNote: the end.")
    assert hl.run(m, [[1, 2]]).outputs[0].tolist() == [1.5, -np.inf]
    assert (str(m["y"].source), m.findings) == ("café.py:8", ())
    assert 'name: "c"' in text.split("\n")[m["c"].line - 2]


def test_a_text_proto_in_a_log():
    logged = "".join(f"[rank1]: I1106 08:01:31.9 7 d.cc:1] {x}\n" for x in TEXT_PROTO.splitlines())
    assert hl.load(logged) == hl.load(repr(TEXT_PROTO)) == hl.load(TEXT_PROTO)


def test_an_unknown_field_is_a_finding():
    m = hl.load(TEXT_PROTO.replace("id: 1", "id: 1 novelty { a: 1 }"))
    assert [(f.code, f.severity, f.line) for f in m.findings] == [
        ("proto.unknown-field", "warning", 5)
    ]
    assert m == hl.load(TEXT_PROTO)


def test_faults_in_a_text_proto_come_at_once():
    m = hl.load(TEXT_PROTO.replace("id: 1", "id: one").replace("source_line: 8", "source_line { }"))
    assert [f.line for f in m.findings if f.severity == "error"] == [5, 9]
    assert len(m.instructions) == 3


def test_cut_protos_keep_their_whole_instructions():
    data = jaxlibs_proto(MODULE.to_text())
    names = [(each.name, each.opcode, each.operands) for each in hl.load(data).instructions]
    counts = []
    for cut in range(200, len(data), 97):
        m = hl.load(data[:cut])
        counts.append(len(m.instructions))
        assert {(x.name, x.opcode, x.operands) for x in m.instructions} <= set(names)
        # A cut between the last fields cannot be seen, and loses nothing that runs.
        if len(m.instructions) < len(names):
            with pytest.raises(hl.HloLabError, match=r"cut short|proto\.refused"):
                hl.run(m)
    assert counts == sorted(counts)
    assert counts[-1] == len(names)
    m = hl.load(TEXT_PROTO[: TEXT_PROTO.index("operand_ids")])
    assert [each.name for each in m.instructions] == ["x", "c"]
    assert "syntax.cut-short" in [f.code for f in m.findings]


def test_a_proto_that_xla_refuses_is_still_drawn():
    m = hl.load(TEXT_PROTO.replace('"a" "dd"', '"future-op"'))
    assert (m["y"].opcode, m["y"].operands, str(m["y"].source)) == (
        "future-op",
        ("x", "c"),
        "café.py:8",
    )
    with pytest.raises(hl.HloLabError, match="future-op"):
        hl.run(m)
    assert hl.run(NEGATE, [[1, 2]]).outputs[0].tolist() == [-1, -2]


ARRAYS = """[np.arange(6, dtype="f4").reshape(2, 3), np.array([True, False] * 5), np.array([-5, 2**30], "i4"),
    np.array([1.5, -2], ml_dtypes.bfloat16), np.array([-3, 7, 1], ml_dtypes.int4), np.complex64(1 - 2j),
    np.array([-1, 300], "i2"), np.array([2**32 - 1], "u4"), np.zeros((0, 2), "f4")]"""


@pytest.mark.parametrize(
    "flags",
    [
        "--xla_dump_hlo_snapshots",
        "--xla_dump_hlo_unoptimized_snapshots --xla_dump_hlo_as_text",
        "--xla_dump_hlo_unoptimized_snapshots --xla_dump_hlo_as_proto",
    ],
)
def test_snapshots_come_with_their_inputs(flags, tmp_path):
    code = f"""import jax, ml_dtypes, numpy as np
def echo(*xs): return xs
jax.block_until_ready(jax.jit(echo, keep_unused=True)(*{ARRAYS}))"""
    python(code, env={**os.environ, "XLA_FLAGS": f"--xla_dump_to={tmp_path} {flags}"})
    (file,) = tmp_path.glob("*echo*snapshot*")
    m = hl.load(file)
    expected = eval(ARRAYS, {"np": np, "ml_dtypes": ml_dtypes})
    assert [(x.dtype, x.shape, x.tolist()) for x in m.inputs] == [
        (x.dtype, x.shape, x.tolist()) for x in expected
    ]
    assert [f for f in m.findings if f.severity != "note"] == []


def test_a_run_uses_the_snapshots_inputs_in_their_layout():
    matrix = "shape { element_type: S32 dimensions: [2, 3] layout { minor_to_major: [0, 1] } }"
    module = f'name: "m" computations {{ name: "e" instructions {{ name: "x" opcode: "parameter" {matrix} }} }}'
    text = f"hlo {{ hlo_module {{ {module} }} }} arguments {{ {matrix} s32s: [1, 2, 3, 4, 5, -6] }}"
    assert hl.run(text).outputs[0].tolist() == [[1, 3, 5], [2, 4, -6]]
    m = hl.load(text.replace(", -6", ""))
    assert (m.inputs, m.findings[0].code) == (None, "proto.inputs")


def test_real_protos():
    corpus = shared("corpus")
    sharded = hl.load(corpus / "xla/tests/sharded_unoptimized_hlo_snapshot.pbtxt")
    assert sharded.inputs[0].tolist() == [[n] for n in range(8)]
    binary, text = (hl.load(corpus / f"xla-rs/fn_hlo.{form}") for form in ("pb", "txt"))
    assert [x.opcode for x in binary.instructions] == [x.opcode for x in text.instructions]


def test_the_table_agrees_with_the_descriptors_in_jaxlib():
    """A compiled proto library holds each .proto file as a FileDescriptorProto."""
    library = max(
        Path(jaxlib.__file__).parent.glob("*.so"), key=lambda p: p.stat().st_size
    ).read_bytes()

    def parts(data, number):
        return wire.Message("", data).numbered(number)

    def entries(data, list_number, number_number):
        own = parts(data, list_number)
        return {
            (bytes(parts(x, 1)[0]).decode(), wire.read_varint(parts(x, number_number)[0], 0)[0])
            for x in own
        }

    theirs = []
    for name in (b"xla/service/hlo.proto", b"xla/xla_data.proto"):
        start = library.index(wire.delimited(1, name) + b"\x12")
        file = library[start : library.index(b"b\x06proto3", start)]
        messages, enums = list(parts(file, 4)), list(parts(file, 5))
        for message in messages:
            messages += parts(message, 3)
            enums += parts(message, 4)
        theirs += [(bytes(parts(x, 1)[0]).decode(), entries(x, 2, 3)) for x in messages]
        theirs += [(bytes(parts(x, 1)[0]).decode(), entries(x, 2, 2)) for x in enums]

    ours = {
        name: {(k, v.number) for k, v in fields.items()} for name, fields in schema.MESSAGES.items()
    }
    ours |= {name: set(values.items()) for name, values in schema.ENUMS.items()}
    renamed = {"AliasKind": "Kind", "ShardingType": "Type", "AccuracyMode": "Mode"}
    compared = 0
    for name, fields in ours.items():
        same_name = [f for n, f in theirs if re.fullmatch(f"{renamed.get(name, name)}(Proto)?", n)]
        if same_name:
            best = max(same_name, key=lambda f: len(f & fields))
            assert {(k, n) for k, n in best if k not in schema.UNUSED} <= fields, name
            compared += 1
    assert compared > 70
