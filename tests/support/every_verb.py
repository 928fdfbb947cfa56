"""Takes a user's program through every verb, and checks that each answers in its own lines."""

import numpy as np

import hlo_lab as hl


def _assert_same(actual, expected, rtol):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs is None or theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            ours, theirs = (value.astype(np.complex128) for value in (ours, theirs))
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=rtol * scale)


def share_with_a_line(profile, file):
    """The part of the profiled time that is at a line of this file."""
    ops = profile.ops
    is_users = ops["source"].fillna("").str.startswith(f"{file}:")
    return ops["self_seconds"][is_users].sum() / ops["self_seconds"].sum()


def take_through_every_verb(program, file, folder):
    """`file` is where the program is written. Results against its library are tested elsewhere."""
    given = {"args": program.args, "kwargs": program.kwargs}
    module = hl.load(program.source, **given)
    run = hl.run(program.source, **given)
    _assert_same(hl.run(module, **given).outputs, run.outputs, 0)
    assert run.to_frame()["path"].notna().all()
    assert "output 0" not in str(run)
    saved = hl.load_run(run.save(folder / "run.hlorun"))
    assert saved.to_frame()["path"].tolist() == run.to_frame()["path"].tolist()

    trace = hl.trace(program.source, **given)
    _assert_same(trace.outputs, run.outputs, 10 * program.rtol)
    assert (trace.first_nan, trace.first_inf) == (None, None)
    memory = hl.memory(program.source, **given)
    assert memory.total_bytes > 0
    assert memory.buffers["path"].notna().any()
    findings = [*hl.check(program.source, **given), *trace.findings]
    assert [str(x) for x in findings if x.severity == "error"] == []
    assert [str(x) for x in findings if not (x.source and x.source.file == file and x.quote)] == []

    computed = next(
        x for x in module.entry.instructions[::-1] if x.source and x.opcode != "parameter"
    )
    name = f"{module.entry.name}/{computed.name}"
    assert trace.at(str(computed.source))
    assert computed.opcode in str(hl.explain(program.source, name, **given))
    assert hl.extract(program.source, name, **given).entry.root.name == computed.name
    assert hl.diff(program.source, module, **given).equal
    assert hl.upgrade(program.source, **given).module.name == module.name
    assert len(hl.scan(program.source, **given).modules) == 1
    assert hl.cost(program.source, **given).bytes_accessed > 0
    assert hl.passes(program.source, **given).changed
    assert "<svg" in hl.graph(program.source, **given).to_svg()
    explorer = hl.explore(program.source, **given)
    assert "source" in explorer.panes
    explorer.save(folder / "explorer.html")
    assert hl.playground(program.source, **given).module.name == module.name

    assert share_with_a_line(hl.profile(program.source, **given), file) >= 0.95

    # With no tolerance, rounding is a difference to follow.
    comparison = hl.compare(program.source, **given, rtol=0, atol=0)
    table = comparison.to_frame()
    assert "failed" not in table["status"].tolist()
    assert table["path"].notna().all()
    if not comparison.equal:
        location = hl.locate(comparison)
        assert module[location.instruction].source.file == file
        assert hl.bisect(comparison).tries
    opcode = computed.opcode
    reduction = hl.reduce(
        program.source, lambda m: any(x.opcode == opcode for x in m.instructions), **given, budget=5
    )
    assert opcode in {x.opcode for x in reduction.module.instructions}
