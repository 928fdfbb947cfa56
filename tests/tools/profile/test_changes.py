import jax
import jax.numpy as jnp
import pytest

import hlo_lab as hl
from support.events import chrome_trace, event, op


@pytest.fixture
def steps(tmp_path):
    """A profile of so many runs of ops, each a name, microseconds, a scope and a line."""

    def load(runs, ops, module="jit_f", gpus=1):
        events = [
            op(name, 10_000 * run + 100 * n, length, module=module, gpu=gpu, **where(scope, line))
            for gpu in range(gpus)
            for run in range(runs)
            for n, (name, length, scope, line) in enumerate(ops)
        ]
        return hl.load_profile(chrome_trace(tmp_path / "t.json", events))

    def where(scope, line):
        return {"tf_op": f"{scope}:", "source": f"model.py:{line}"} if scope else {}

    return load


def rows(changes):
    ops = changes.to_frame().fillna({"before": "", "after": ""})
    return [(x.before, x.after, round(x.change_seconds * 1e6, 6)) for x in ops.itertuples()]


def test_fusions_that_swap_names_are_matched_by_their_work(steps):
    before = steps(5, [("fusion.1", 50, "f/attend/dot", 3), ("fusion.2", 10, "f/mlp/add", 4)])
    after = steps(
        2, [("fusion.2", 20, "f/attend/dot", 3), ("fusion.1", 11, "f/mlp/add", 4)], gpus=2
    )
    changes = before.compare(after)
    assert rows(changes) == [("fusion.1", "fusion.2", -30), ("fusion.2", "fusion.1", 1)]
    assert (changes.before_seconds, changes.after_seconds) == pytest.approx((60e-6, 31e-6))
    assert "from 60 µs to 31 µs, -29 µs (-48%)" in repr(changes)
    assert "Before: 5 runs of jit_f. After: 4 runs of jit_f." in repr(changes)


def test_moved_lines_a_new_name_and_ops_that_come_and_go(steps):
    before = steps(3, [("dot.1", 50, "jit(f)/a/dot", 3), ("sort.2", 7, "jit(f)/b/sort", 4)])
    after = steps(3, [("dot.9", 52, "jit(g)/a/dot", 13), ("pad.3", 9, "jit(g)/c/pad", 14)], "jit_g")
    assert rows(before.compare(after)) == [
        ("", "pad.3", 9),
        ("sort.2", "", -7),
        ("dot.1", "dot.9", 2),
    ]


def test_like_ops_share_a_row_and_a_loop_counts_in_its_run(steps):
    looped = [("fusion.5", 10, "f/a/mul", 3)] * 4
    before = steps(2, [("copy.1", 1, "f/b/copy", 9), *looped])
    split = [("fusion.7", 5, "f/a/mul", 3), ("fusion.8", 20, "f/a/mul", 3)]
    after = steps(7, [("copy.1", 1, "f/b/copy", 9), *split])
    changes = before.compare(after)
    assert rows(changes) == [("fusion.5", "fusion.8, fusion.7", -15), ("copy.1", "copy.1", 0)]
    lengths = {trace.name: trace.x[0] for trace in changes.chart().data}
    assert lengths == pytest.approx({"before": 40e-6, "after": 25e-6})


def test_a_match_by_name_alone_is_pointed_out(steps):
    profile = steps(1, [("fusion.1", 5, "", 0)])
    assert "only by their names" in profile.compare(profile).notes[-1]


def test_a_profile_without_ops_is_refused(steps, tmp_path):
    empty = hl.load_profile(chrome_trace(tmp_path / "e.json", [event("idle", 0, 5)]))
    with pytest.raises(hl.HloLabError, match="The second profile has no ops"):
        steps(1, [("a", 5, "", 0)]).compare(empty)


def test_runs_are_counted_in_the_entry_and_the_export_keeps_a_loop_s_times(tmp_path):
    def step(x):
        return jax.lax.fori_loop(0, 4, lambda _, y: jnp.tanh(y @ y), x @ x.T)

    module = hl.load(step, args=(jnp.ones((200, 200)),))
    few, many = (hl.profile(module, repeats=n) for n in (2, 5))
    changes = few.compare(many)
    assert changes.after_seconds == pytest.approx(many.ops["self_seconds"].sum() / 5)
    assert changes.before_seconds == pytest.approx(few.ops["self_seconds"].sum() / 2)
    assert set(changes.ops["matched_by"]) == {"name"}
    again = hl.load_profile(many.save(tmp_path / "p.json"))
    first, second = (
        x.ops.set_index("instruction")["self_seconds"].to_dict() for x in (many, again)
    )
    assert second == pytest.approx(first, abs=1e-6)
