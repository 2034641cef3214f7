"""The programs for JAX. Those that write to arrays, use masks or loop are rewritten here, as its
manual advises. The others run as they are, with jax.numpy for numpy."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import jax
import jax.numpy as np
from jax import lax
from jax.scipy.special import erf

from bench.science import programs
from bench.science.programs import Array


def translation(name: str) -> Callable[..., Any]:
    found: Callable[..., Any] = globals().get(name) or _as_it_is(name)
    return found


def _as_it_is(name: str) -> Callable[..., Any]:
    scope = {"np": np, "erf": erf, "Array": Array}
    scope["laplacian"] = FunctionType(programs.laplacian.__code__, scope)
    return FunctionType(getattr(programs, name).__code__, scope)


def _repeat(steps: int, step: Callable[..., Any], *state: Array) -> Array:
    return lax.fori_loop(0, steps, lambda _, now: step(*now), state)


def _neighbours(a: Array) -> Array:
    return a[1:-1, :-2] + a[1:-1, 2:] + a[:-2, 1:-1] + a[2:, 1:-1]


def jacobi_2d(a: Array, b: Array, steps: int) -> Array:
    def step(a: Array, b: Array) -> Array:
        b = b.at[1:-1, 1:-1].set(0.25 * _neighbours(a))
        return a.at[1:-1, 1:-1].set(0.25 * _neighbours(b)), b

    return _repeat(steps, step, a, b)[0]


def heat_1d(u: Array, steps: int) -> Array:
    return _repeat(steps, lambda u: (u + np.pad(0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]), 1),), u)


def heat_3d(u: Array, steps: int) -> Array:
    def step(u: Array) -> Array:
        near = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        near += u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        return (u + np.pad(0.1 * (near - 6 * u[1:-1, 1:-1, 1:-1]), 1),)

    return _repeat(steps, step, u)


def fdtd_2d(ez: Array, source: Array) -> Array:
    def step(state: Array, pulse: Array) -> Array:
        ez, hx, hy = state
        hx -= np.pad(0.5 * (ez[:, 1:] - ez[:, :-1]), ((0, 0), (0, 1)))
        hy += np.pad(0.5 * (ez[1:, :] - ez[:-1, :]), ((0, 1), (0, 0)))
        ez += np.pad(0.5 * (hy[1:, 1:] - hy[:-1, 1:] - hx[1:, 1:] + hx[1:, :-1]), (1, 0))
        return (ez.at[0].set(pulse), hx, hy), None

    return lax.scan(step, (ez, np.zeros_like(ez), np.zeros_like(ez)), source)[0][0]


def gray_scott(u: Array, v: Array, steps: int) -> Array:
    return _repeat(steps, lambda u, v: _as_it_is("gray_scott")(u, v, 1), u, v)


def life(board: Array, steps: int) -> Array:
    return _repeat(steps, lambda board: (_as_it_is("life")(board, 1),), board)


def poisson(f: Array, tolerance: float) -> Array:
    def step(state: Array) -> Array:
        u = np.pad(0.25 * (_neighbours(state[0]) - f[1:-1, 1:-1]), 1)
        return u, np.abs(u - state[0]).max()

    return lax.while_loop(lambda state: state[1] > tolerance, step, (np.zeros_like(f), np.inf))[0]


def floyd_warshall(distance: Array) -> Array:
    return lax.fori_loop(
        0, len(distance), lambda k, d: np.minimum(d, d[:, k, None] + d[k, :]), distance
    )


def n_body(position: Array, velocity: Array, mass: Array, steps: int) -> Array:
    return _repeat(steps, lambda p, v: _as_it_is("n_body")(p, v, mass, 1), position, velocity)


def lennard_jones(position: Array, box: float) -> Array:
    d = position[:, None, :] - position[None, :, :]
    r2 = ((d - box * np.round(d / box)) ** 2).sum(axis=2)
    inverse6 = 1 / r2**3
    return np.sum(2 * (inverse6**2 - inverse6), where=(r2 > 0) & (r2 < 6.25))


def mandelbrot(c: Array, steps: int) -> Array:
    def step(z: Array, counts: Array) -> Array:
        inside = np.abs(z) < 2
        return np.where(inside, z**2 + c, z), counts + inside

    return _repeat(steps, step, np.zeros_like(c), np.zeros(c.shape, int))[1]


def lorenz(state: Array, steps: int) -> Array:
    return _repeat(steps, lambda state: (_as_it_is("lorenz")(state, 1),), state)


def garch(returns: Array) -> Array:
    def step(variance: Array, r: Array) -> Array:
        return 1e-6 + 0.1 * r**2 + 0.85 * variance, variance

    variance = lax.scan(step, returns.var(axis=0), returns)[1]
    return -0.5 * np.sum(np.log(variance) + returns**2 / variance, axis=0)


def drawdown(prices: Array) -> Array:
    returns = np.diff(prices, axis=0) / prices[:-1]
    return (1 - prices / lax.cummax(prices)).max(axis=0), returns.mean(0) / returns.std(0)


def bollinger(price: Array) -> Array:
    shifted = [price[i : len(price) - 19 + i] for i in range(20)]
    mean = sum(shifted) / 20
    return (price[19:] - mean) / np.sqrt(sum((x - mean) ** 2 for x in shifted) / 20)


def sobel(g: Array) -> Array:
    gx = g[:-2, 2:] + 2 * g[1:-1, 2:] + g[2:, 2:] - g[:-2, :-2] - 2 * g[1:-1, :-2] - g[2:, :-2]
    gy = g[2:, :-2] + 2 * g[2:, 1:-1] + g[2:, 2:] - g[:-2, :-2] - 2 * g[:-2, 1:-1] - g[:-2, 2:]
    edges = np.sqrt(gx**2 + gy**2)
    return np.where(edges < 0.5, 0, edges)


def equalize(image: Array) -> Array:
    cdf = np.bincount(image.ravel(), length=256).cumsum()
    return np.round(255 * cdf / cdf[-1]).astype(np.uint8)[image]


def srgb_to_linear(image: Array) -> Array:
    x = image.astype(np.float32) / 255
    return np.where(x > 0.04045, ((x + 0.055) / 1.055) ** 2.4, x / 12.92)


def k_means(points: Array, centres: Array, steps: int) -> Array:
    def step(centres: Array) -> Array:
        labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        members = jax.nn.one_hot(labels, len(centres), dtype=points.dtype)
        return (members.T @ points / members.sum(axis=0)[:, None],)

    return _repeat(steps, step, centres)


def robust_scale(x: Array) -> Array:
    low, middle, high = np.percentile(x, np.array([25, 50, 75]), axis=1, keepdims=True)
    return np.clip((x - middle) / (high - low), -3, 3)


def calibrate(raw: Array, knots: Array, values: Array) -> Array:
    corrected, counts = _as_it_is("calibrate")(raw, knots, values)
    return corrected, counts.astype(int)
