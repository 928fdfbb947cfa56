"""Factors from JAX may differ as other right ones do, and what is built from them may not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import hlo_lab as hl
from hlo_lab.backends.noise.unspecified import may_be_unspecified
from hlo_lab.backends.reference.interpreter import Interpreter, Setting
from hlo_lab.backends.reference.plan import Planner, as_declared
from hlo_lab.backends.reference.settings import Limits
from hlo_lab.ops.choices import Draw
from hlo_lab.ops.table import bind
from support.choices import Judge

RANDOM = np.random.default_rng(0)
A = RANDOM.normal(size=(5, 5)).astype(np.float32)
TALL = A[:, :3].copy()
SYMMETRIC = A + A.T
TURN = np.array([[0.6, -0.8], [0.8, 0.6]])
BASIS = np.linalg.qr(A.astype(float))[0]


def judge(function, *args):
    return Judge(hl.load(function, args=args))


def one_negated(x):
    x = x.copy()
    x.flat[np.abs(x).argmax()] *= -1
    return x


@pytest.mark.parametrize("a", [SYMMETRIC, SYMMETRIC + 1j * (A - A.T)], ids=["real", "complex"])
def test_an_eigenvector_may_differ_by_its_sign_alone(a):
    def program(a):
        w, v = jnp.linalg.eigh(a)
        return w, v, (v * w) @ v.conj().T, A @ v[:, -2:], jnp.abs(v)

    found = judge(program, a)
    w, v, whole, projected, sizes = found.run.outputs
    signs = np.exp(1j * np.arange(5)) if a.dtype.kind == "c" else np.array([1, -1, -1, 1, -1])
    assert found.accepts(1, v * signs)
    assert found.accepts(3, projected * signs[-2:])
    assert found.kinds(1) == ["sign"]
    assert found.kinds(0) == []
    assert found.unspecified.causes(0, 1)[0].source.file == __file__
    for output, wrong in [
        (0, -w),
        (1, v * 1.01),
        (1, one_negated(v)),
        (1, v[:, ::-1]),
        (2, -whole),
        (2, whole * 1.01),
        (3, one_negated(projected)),
        (4, -sizes),
    ]:
        assert not found.accepts(output, wrong)


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_what_depends_on_several_signs_may_change(size):
    def program(a):
        v = jnp.linalg.eigh(a)[1]
        return jnp.linalg.det(v), v.T @ A[:size, :size] @ v, v[0] > 0, v.sum(1)

    found = judge(program, SYMMETRIC[:size, :size])
    v = np.linalg.eigh(SYMMETRIC[:size, :size])[1]
    for bits in np.ndindex((2,) * size):
        u = v * (1 - 2 * np.array(bits))
        answers = np.linalg.det(u), u.T @ A[:size, :size] @ u, u[0] > 0, u.sum(1)
        assert all(found.accepts(*pair) for pair in enumerate(answers))


def test_a_repeated_eigenvalue_has_any_basis_in_its_own_matrix_of_a_batch():
    repeated = (BASIS * [1, 2, 2, 3, 4]) @ BASIS.T
    found = judge(jnp.linalg.eigh, np.float32([repeated, SYMMETRIC]))
    for matrix, columns, is_right in [(0, [1, 2], True), (0, [3, 4], False), (1, [1, 2], False)]:
        v = found.run.outputs[1].copy()
        v[matrix][:, columns] = v[matrix][:, columns] @ TURN
        assert found.accepts(1, v) == is_right
    v = found.run.outputs[1].copy()
    v[0, :, 1] = v[0, :, 2]
    assert not found.accepts(1, v)


def test_singular_vectors_and_what_is_built_from_them():
    def program(a):
        u, s, vt = jnp.linalg.svd(a)
        return u, s, vt, (u[:, :3] * s) @ vt, jnp.linalg.pinv(a), jnp.linalg.lstsq(a, A[0])[0]

    found = judge(program, TALL)
    u, _, vt, *_ = found.run.outputs
    assert found.accepts(0, u @ scipy.linalg.block_diag(-1, 1, -1, TURN))
    assert found.accepts(2, vt * [[-1], [1], [-1]])
    assert not found.accepts(0, u @ scipy.linalg.block_diag(TURN, 1, 1, 1))
    assert not found.accepts(0, u * [1, 1, 1, 1, 1.01])
    assert not found.accepts(2, vt * [-1, 1, -1])
    for output in (1, 3, 4, 5):
        value = found.run.outputs[output]
        assert not found.accepts(output, value * 1.01)
        assert not found.accepts(output, -value)


def test_general_eigenvalues_come_in_any_order():
    def program(a):
        w, v = jnp.linalg.eig(a)
        return w, v, jnp.abs(w).max(), (v * w) @ jnp.linalg.inv(v)

    found = judge(program, A)
    w, v, radius, whole = found.run.outputs
    order = [3, 0, 4, 1, 2]
    assert found.accepts(0, w[order])
    assert found.accepts(1, v[:, order] * 1j)
    for output, wrong in enumerate([w[order], v, radius, whole]):
        assert not found.accepts(output, wrong * 1.01)


def test_the_signs_of_qr():
    def program(a):
        q, r = jnp.linalg.qr(a)
        return q, r, q @ r

    found = judge(program, TALL)
    q, r, whole = found.run.outputs
    signs = np.array([-1, 1, -1])
    assert found.accepts(0, q * signs)
    assert found.accepts(1, r * signs[:, None])
    for output, wrong in [(0, q * 1.01), (1, r * signs), (2, -whole)]:
        assert not found.accepts(output, wrong)


def test_schur_forms():
    def program(a):
        t, z = jax.scipy.linalg.schur(a)
        return t, z, z @ t @ z.T

    found = judge(program, A)
    t, z, _ = scipy.linalg.schur(A, sort="rhp")
    assert found.accepts(0, t)
    assert found.accepts(1, z)
    assert not found.accepts(2, A * 1.01)


def test_tied_pivots_open_the_factors_and_not_the_solution():
    def program(a):
        return jax.scipy.linalg.lu_factor(a)[0], jnp.linalg.solve(a, A[0, :3]), jnp.linalg.det(a)

    a = np.float32([[2, 1, 0], [-2, 3, 1], [1, 0, 5]])
    found = judge(program, a)
    assert found.accepts(0, scipy.linalg.lu_factor(a[[1, 0, 2]])[0])
    assert not any(found.accepts(n, -found.run.outputs[n]) for n in (1, 2))
    assert judge(program, A[:3, :3]).kinds(0) == []


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (jnp.linalg.eigh, (BASIS * [1, 2, 2, 3, 4]) @ BASIS.T),
        (jnp.linalg.svd, TALL),
        (jnp.linalg.svd, TALL.T + 1j * A[:3]),
        (jnp.linalg.eig, A),
        (jnp.linalg.qr, TALL),
        (jnp.linalg.qr, A + 1j * A.T),
    ],
)
def test_another_right_result_is_aligned_with_the_first(function, a):
    module = hl.load(function, args=(a,)).ir
    owner, call = next(pair for pair in module.walk() if pair[1].opcode == "custom-call")
    op = bind(call, [owner.by_name[name].shape for name in call.operands], module.computations)
    machine = Interpreter(Setting(Planner(module, keeps_dead=False), Limits()))
    operands = [a.astype(np.complex64 if a.dtype.kind == "c" else np.float32)]
    first = as_declared(op.evaluate(machine, *operands), op.shape)
    *_, choice = op.choices(machine, operands, first, Draw(0, np.random.default_rng(0)))
    other = tuple(choice.other)
    assert not all(np.allclose(x, y, atol=0.1) for x, y in zip(other, first, strict=True))
    for x, y in zip(op.aligned(other, first), first, strict=True):
        np.testing.assert_allclose(x, y, atol=1e-4)


def test_an_approximate_top_k_may_miss_but_not_invent():
    text = """greater {
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT c = pred[] compare(a, b), direction=GT
    }
    ENTRY main {
      x = f32[4] parameter(0)
      least = f32[] constant(-inf)
      ROOT y = f32[2] custom-call(x, least), custom_call_target="ApproxTopK",
        called_computations={greater}, backend_config={"reduction_dim": 0, "top_k": 2}
    }"""
    found = Judge(hl.load(text), [np.float32([3, 9, 1, 7])])
    assert found.accepts(0, [9, 3])
    assert not found.accepts(0, [9, 4])


def test_rbg_keys_are_open_through_a_loop_and_threefry_keys_are_not():
    def program(key, x):
        def step(carry, key):
            return (carry[0] + jax.random.normal(key), carry[1] * 2), None

        return jax.lax.scan(step, (x, x), jax.random.split(key, 2))[0]

    found = judge(program, jax.random.key(0, impl="rbg"), np.float32(1))
    assert found.accepts(0, 77)
    assert not found.accepts(1, 77)
    assert not may_be_unspecified(hl.load(program, args=(jax.random.key(0), np.float32(1))).ir)


def test_a_training_step_needs_no_run():
    def loss(table, tokens, key):
        x = table[tokens] * jax.random.bernoulli(key, 0.9, (4, 5))
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2), (1, 1), "SAME")
        picked = jnp.take_along_axis(jax.nn.log_softmax(x), tokens[:, None] % 3, 1)
        return picked.mean() + jnp.sort(x)[0, 0] + x.cumsum(1).max(), (x.argmax(1), (x > 0).any())

    step = jax.grad(loss, has_aux=True)
    module = hl.load(step, args=(A, np.int32([1, 1, 0, 4]), jax.random.key(0)))
    assert not may_be_unspecified(module.ir)
