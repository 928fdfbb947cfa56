"""Held-out convolutions, solvers, FFTs, ODEs and long sums, with jax.scipy and diffrax."""

import diffrax
import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax
from jax.experimental.ode import odeint

from support.healthy import Programs

PROGRAMS = Programs()
program = PROGRAMS.add


@program()
def edge_detection(d):
    def edges(image):
        window = jsp.stats.norm.pdf(jnp.linspace(-2, 2, 5))
        smooth = jsp.signal.convolve2d(image, jnp.outer(window, window), mode="same")
        sobel = jnp.array([[1.0, 0, -1], [2, 0, -2], [1, 0, -1]])
        across, down = (jsp.signal.correlate2d(smooth, k, mode="valid") for k in (sobel, sobel.T))
        return jnp.hypot(across, down), jnp.arctan2(down, across)

    return edges, (d.uniform(0, 1, 20, 20),)


@program("bf16")
def causal_convolutions(d):
    def wavenet(x, kernels):
        for rate, kernel in zip((1, 2, 4), kernels, strict=True):
            h = lax.conv_general_dilated(x, kernel, (1,), [(rate, 0)], rhs_dilation=(rate,))
            x += jnp.tanh(h[:, :6]) * jax.nn.sigmoid(h[:, 6:])
        return x

    return wavenet, (d.normal(2, 6, 32), d.normal(3, 12, 6, 2, scale=0.3))


@program("f16")
def super_resolution(d):
    def upscale(image, kernel):
        detail = jax.nn.hard_swish(lax.conv(image, kernel, (1, 1), "SAME"))
        shuffled = detail.reshape(1, 2, 2, 8, 8).transpose(0, 3, 1, 4, 2).reshape(1, 1, 16, 16)
        return jax.image.resize(image, (1, 1, 16, 16), "bicubic") + shuffled

    return upscale, (d.uniform(0, 1, 1, 1, 8, 8), d.normal(4, 1, 3, 3, scale=0.3))


@program()
def structural_similarity(d):
    def ssim(a, b):
        def blur(x):
            return jsp.signal.convolve(x, jnp.ones((5, 5)) / 25, mode="valid")

        ma, mb = blur(a), blur(b)
        va, vb, both = blur(a * a) - ma**2, blur(b * b) - mb**2, blur(a * b) - ma * mb
        return jnp.mean(
            (2 * ma * mb + 1e-4) * (2 * both + 9e-4) / ((ma**2 + mb**2 + 1e-4) * (va + vb + 9e-4))
        )

    image = d.uniform(0, 1, 16, 16)
    return jax.value_and_grad(ssim), (image, image + d.normal(16, 16, scale=0.1))


@program("f32", "f64")
def gaussian_process(d):
    def posterior(x, y, new):
        def kernel(a, b):
            return jnp.exp(-0.5 * (a[:, None] - b) ** 2)

        factor = jsp.linalg.cho_factor(kernel(x, x) + 0.01 * jnp.eye(24), lower=True)
        cross = kernel(x, new)
        spread = kernel(new, new) - cross.T @ jsp.linalg.cho_solve(factor, cross)
        return cross.T @ jsp.linalg.cho_solve(factor, y), jnp.diag(spread)

    x = d.uniform(-4, 4, 24)
    return posterior, (x, np.sin(x) + d.normal(24, scale=0.1), d.uniform(-5, 5, 10))


@program()
def kalman_filter(d):
    def filtered(a, h, observations):
        def step(state, y):
            mean, cov = a @ state[0], a @ state[1] @ a.T + 0.1 * jnp.eye(4)
            gain = cov @ h.T @ jnp.linalg.inv(h @ cov @ h.T + 0.5 * jnp.eye(2))
            mean += gain @ (y - h @ mean)
            return (mean, (jnp.eye(4) - gain @ h) @ cov), mean

        return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), observations)

    return filtered, (d.normal(4, 4, scale=0.4), d.normal(2, 4), d.normal(8, 2))


@program()
def polynomial_fit(d):
    def fitted(x, y):
        coefficients = jnp.polyfit(x, y, 4)
        return coefficients, y - jnp.polyval(coefficients, x)

    x = d.uniform(0, 3, 40)
    return fitted, (x, np.cos(2 * x) + d.normal(40, scale=0.05))


@program()
def principal_components(d):
    def projected(x):
        variances, axes = jnp.linalg.eigh(jnp.cov(x, rowvar=False))
        return (x - x.mean(0)) @ axes[:, -2:], variances[::-1] / variances.sum()

    return projected, (d.normal(60, 6) @ d.normal(6, 6),)


@program()
def rigid_alignment(d):
    def kabsch(p, q):
        p, q = p - p.mean(0), q - q.mean(0)
        u, _, vt = jnp.linalg.svd(p.T @ q)
        rotation = u.at[:, -1].multiply(jnp.sign(jnp.linalg.det(u @ vt))) @ vt
        return rotation, jnp.sqrt(jnp.mean((p @ rotation - q) ** 2))

    points = d.normal(20, 3)
    return kabsch, (points, points[:, [1, 2, 0]] + d.normal(20, 3, scale=0.1))


@program()
def poisson_equation(d):
    def solved(source):
        def laplacian(u):
            p = jnp.pad(u, 1)
            return 4 * u - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]

        return jsp.sparse.linalg.cg(laplacian, source, maxiter=60)[0]

    return solved, (d.normal(8, 8),)


@program()
def stabilised_gradients(d):
    def solved(a, b):
        return jsp.sparse.linalg.bicgstab(3 * jnp.eye(20) + a, b, maxiter=30)[0]

    return solved, (d.weights(20, 20), d.normal(20))


@program()
def reweighted_least_squares(d):
    def logistic_regression(x, y):
        def step(_, w):
            p = jsp.special.expit(x @ w)
            hessian = x.T * (p * (1 - p)) @ x + 0.1 * jnp.eye(5)
            return w - jsp.linalg.solve(hessian, x.T @ (p - y) + 0.1 * w, assume_a="pos")

        return lax.fori_loop(0, 4, step, jnp.zeros(5))

    return logistic_regression, (d.normal(80, 5), d.uniform(0, 1, 80).round())


@program()
def optimal_transport(d):
    def sinkhorn(x, y):
        cost = jnp.sum((x[:, None] - y) ** 2, -1) / 0.5

        def step(_, g):
            f = -jsp.special.logsumexp(g - cost, 1) - jnp.log(12)
            return -jsp.special.logsumexp(f[:, None] - cost, 0) - jnp.log(12)

        return jax.nn.softmax(lax.fori_loop(0, 10, step, jnp.zeros(12)) - cost) / 12

    return sinkhorn, (d.normal(12, 2), d.normal(12, 2))


@program("f64")
def implicit_diffusion(d):
    def advanced(u, rate):
        operator = rate * (jnp.eye(16, k=1) + jnp.eye(16, k=-1) - 2 * jnp.eye(16))
        factors = jsp.linalg.lu_factor(jnp.eye(16) - operator / 2)
        return lax.fori_loop(
            0, 6, lambda _, u: jsp.linalg.lu_solve(factors, u + operator @ u / 2), u
        )

    return advanced, (d.uniform(0, 1, 16), d.uniform(0.5, 2))


@program("bf16")
def orthogonalisation(d):
    def newton_schulz(g):
        x = g / (jnp.linalg.norm(g) + 1e-7)
        for _ in range(5):
            a = x @ x.T
            x = 3.4445 * x + (-4.775 * a + 2.0315 * a @ a) @ x
        return x

    return newton_schulz, (d.normal(12, 24),)


@program()
def sparse_regression(d):
    def lasso(a, b):
        rate = 1 / jnp.linalg.norm(a, 2) ** 2

        def step(_, x):
            z = x - rate * a.T @ (a @ x - b)
            return jnp.sign(z) * jnp.maximum(jnp.abs(z) - 2 * rate, 0)

        return lax.fori_loop(0, 25, step, jnp.zeros(30))

    return lasso, (d.normal(20, 30), d.normal(20))


@program()
def spectrogram(d):
    def features(audio, bank):
        spectrum = jsp.signal.stft(audio, nperseg=64)[2]
        return jsp.fft.dct(jnp.log(bank @ jnp.abs(spectrum) ** 2 + 1e-6), axis=0, norm="ortho")

    return features, (d.normal(512), d.uniform(0, 1, 10, 33))


@program()
def power_spectrum(d):
    def density(noise):
        return jsp.signal.welch(jnp.sin(0.7 * jnp.arange(1024)) + noise, nperseg=128)[1]

    return density, (d.normal(1024, scale=0.1),)


@program()
def matched_filter(d):
    def found(signal, pulse):
        response = jsp.signal.fftconvolve(signal, pulse[::-1], mode="same")
        return response / jnp.linalg.norm(pulse), jnp.argmax(response)

    return found, (d.normal(301), d.normal(31))


@program("f32", "f64")
def spectral_burgers(d):
    def advanced(amplitudes):
        x, k = jnp.linspace(0, 2 * jnp.pi, 64, endpoint=False), jnp.arange(33)

        def step(_, spectrum):
            flux = jnp.fft.rfft(jnp.fft.irfft(spectrum) ** 2 / 2) * (k < 22)
            return (spectrum - 0.01j * k * flux) * jnp.exp(-0.001 * k**2)

        start = amplitudes @ jnp.sin(jnp.arange(1, 4)[:, None] * x)
        return jnp.fft.irfft(lax.fori_loop(0, 20, step, jnp.fft.rfft(start)))

    return advanced, (d.normal(3, scale=0.5),)


@program()
def split_step_wave(d):
    def evolved(centre, momentum):
        x, k = jnp.linspace(-8, 8, 96), 2 * jnp.pi * jnp.fft.fftfreq(96, 1 / 6)

        def step(psi, _):
            psi = jnp.fft.ifft(jnp.exp(-0.025j * k**2) * jnp.fft.fft(jnp.exp(-0.025j * x**2) * psi))
            return psi, jnp.sum(x * jnp.abs(psi) ** 2)

        return lax.scan(step, jnp.exp(-((x - centre) ** 2) + 1j * momentum * x), length=12)

    return evolved, (d.normal(), d.normal())


@program()
def fourier_operator(d):
    def loss(weights, x, y):
        modes = jnp.einsum("bmi,mio->bmo", jnp.fft.rfft(x, axis=1)[:, :6], lax.complex(*weights))
        return jnp.mean((jax.nn.gelu(jnp.fft.irfft(modes, 32, axis=1) + x) - y) ** 2)

    return jax.value_and_grad(loss), (
        d.normal(2, 6, 4, 4, scale=0.3),
        d.normal(3, 32, 4),
        d.normal(3, 32, 4),
    )


@program()
def deconvolution(d):
    def wiener(image, blur):
        transfer = jnp.fft.rfft2(blur / blur.sum(), image.shape)
        restored = jnp.fft.rfft2(image) * transfer.conj() / (jnp.abs(transfer) ** 2 + 1e-3)
        return jnp.fft.fftshift(jnp.fft.irfft2(restored))

    return wiener, (d.uniform(0, 255, 24, 24), d.uniform(0, 1, 5, 5))


def solution(field, solver, y0, t1, dt0, args, **more):
    term = diffrax.ODETerm(field)
    return diffrax.diffeqsolve(
        term, solver, 0, t1, dt0, y0, args, max_steps=32, throw=False, **more
    ).ys


@program()
def diffrax_predators(d):
    def field(t, y, rates):
        return jnp.stack(
            [rates[0] * y[0] - rates[1] * y[0] * y[1], rates[2] * y[0] * y[1] - rates[3] * y[1]]
        )

    def solved(y0, rates):
        controller = diffrax.PIDController(rtol=1e-3, atol=1e-6)
        return solution(field, diffrax.Tsit5(), y0, 2, 0.1, rates, stepsize_controller=controller)

    return solved, (d.uniform(0.5, 2, 2), d.uniform(0.5, 1.2, 4))


@program()
def diffrax_epidemic(d):
    def field(t, y, rates):
        infections, recoveries = rates[0] * y[0] * y[1], rates[1] * y[1]
        return jnp.stack([-infections, infections - recoveries, recoveries])

    def solved(ill, rates):
        return solution(field, diffrax.Heun(), jnp.stack([1 - ill, ill, 0]), 10, 1.0, rates)

    return solved, (d.uniform(0.01, 0.1), d.uniform(0.2, 0.8, 2))


@program()
def reaction_kinetics(d):
    def concentrations(y0, k):
        def rates(y, t):
            return jnp.stack([-k[0] * y[0], k[0] * y[0] - k[1] * y[1] ** 2, k[1] * y[1] ** 2])

        return odeint(rates, y0, jnp.array([0.0, 0.5, 1.0]), rtol=1e-5, atol=1e-6, mxstep=50)

    return concentrations, (d.uniform(0.1, 1, 3), d.uniform(0.5, 2, 2))


@program("f32", "f64")
def gravitating_bodies(d):
    def leapfrog(x, v, masses):
        def pull(x):
            apart = x[None] - x[:, None]
            return jnp.sum(
                masses[:, None] * apart * (jnp.sum(apart**2, -1, keepdims=True) + 0.05) ** -1.5, 1
            )

        def step(_, state):
            x = state[0] + 0.01 * state[1]
            v = state[1] + 0.02 * pull(x)
            return x + 0.01 * v, v

        x, v = lax.fori_loop(0, 25, step, (x, v))
        return x, v, masses @ v

    return leapfrog, (d.normal(6, 3), d.normal(6, 3, scale=0.3), d.uniform(0.5, 1.5, 6))


@program("bf16")
def neural_flow(d):
    def loss(w, y, target):
        def midpoint(y, _):
            return y + 0.125 * jnp.tanh((y + 0.0625 * jnp.tanh(y @ w)) @ w), None

        return jnp.abs(lax.scan(midpoint, y, length=8)[0] - target).mean()

    return jax.value_and_grad(loss), (d.weights(6, 6), d.normal(8, 6), d.normal(8, 6))


@program()
def spiking_neurons(d):
    def simulated(current):
        def step(v, _):
            v += 0.1 * (current - v)
            return jnp.where(v > 1, 0, v), v > 1

        v, spikes = lax.scan(step, jnp.zeros(32), length=50)
        return v, spikes.mean(0)

    return simulated, (d.uniform(0.8, 3, 32),)


@program()
def option_price(d):
    def price(spot, volatility, shocks):
        paths = spot * jnp.exp(
            jnp.cumsum((0.03 - volatility**2 / 2) / 8 + volatility * shocks / 8**0.5, 1)
        )
        return jnp.exp(-0.03) * jnp.maximum(paths.mean(1) - 100, 0).mean()

    return jax.value_and_grad(price, (0, 1)), (
        d.uniform(90, 110),
        d.uniform(0.1, 0.4),
        d.normal(3000, 8),
    )


@program()
def quadrature(d):
    def integrals(rate):
        x = jnp.linspace(0, 10, 20_001)
        return jnp.trapezoid(jnp.exp(-rate * x) * jnp.cos(3 * x), x), jnp.trapezoid(
            jnp.sinc(rate * x), x
        )

    return integrals, (d.uniform(0.2, 1),)


@program()
def alternating_series(d):
    def partial_sums(x):
        n = jnp.arange(1, 30_001)
        return jnp.sum((1 - 2 * (n % 2)) / (n + x)), jnp.sum(1 / (n + x) ** 2)

    return partial_sums, (d.uniform(0, 1),)


@program("f16")
def perplexity(d):
    def evaluated(logits, labels, mask):
        losses = (
            jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[:, None], 1)[:, 0]
        )
        return jnp.exp(jnp.sum(losses * mask, dtype=jnp.float32) / mask.sum(dtype=jnp.float32))

    return evaluated, (d.normal(32, 1000), d.integers(1000, 32), d.uniform(0.3, 1, 32).round())


@program("bf16")
def feature_statistics(d):
    def statistics(x):
        z = jax.nn.standardize(x, axis=0)
        return z.T @ z / len(x), jnp.mean(z**3, 0), jnp.linalg.norm(x)

    return statistics, (d.normal(4096, 6, mean=0.5),)


@program()
def density_estimate(d):
    def densities(samples, weights):
        smooth = jsp.stats.gaussian_kde(samples)(jnp.linspace(-3, 3, 16))
        return smooth, jnp.histogram(samples, 12, (-3, 3), weights=weights, density=True)[0]

    return densities, (d.normal(1500), d.uniform(0, 1, 1500))


@program()
def discounted_returns(d):
    def returns(rewards, discounts):
        def combine(later, earlier):
            return earlier[0] * later[0], earlier[1] + earlier[0] * later[1]

        return lax.associative_scan(combine, (discounts, rewards), reverse=True)[1]

    return returns, (d.normal(128, 4), d.uniform(0.95, 1, 128, 4))
