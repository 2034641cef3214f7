"""Programs as a scientist writes them in NumPy. None is adapted to any compiler."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import erf

Array = Any

# Stencils


def jacobi_2d(a: Array, b: Array, steps: int) -> Array:
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.25 * (a[1:-1, :-2] + a[1:-1, 2:] + a[:-2, 1:-1] + a[2:, 1:-1])
        a[1:-1, 1:-1] = 0.25 * (b[1:-1, :-2] + b[1:-1, 2:] + b[:-2, 1:-1] + b[2:, 1:-1])
    return a


def heat_1d(u: Array, steps: int) -> Array:
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


def heat_3d(u: Array, steps: int) -> Array:
    for _ in range(steps):
        new = u.copy()
        new[1:-1, 1:-1, 1:-1] += 0.1 * (
            u[2:, 1:-1, 1:-1]
            + u[:-2, 1:-1, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 1:-1, 2:]
            + u[1:-1, 1:-1, :-2]
            - 6 * u[1:-1, 1:-1, 1:-1]
        )
        u = new
    return u


def fdtd_2d(ez: Array, source: Array) -> Array:
    ez, hx, hy = ez.copy(), np.zeros(ez.shape), np.zeros(ez.shape)
    for t in range(len(source)):
        hx[:, :-1] -= 0.5 * (ez[:, 1:] - ez[:, :-1])
        hy[:-1, :] += 0.5 * (ez[1:, :] - ez[:-1, :])
        ez[1:, 1:] += 0.5 * (hy[1:, 1:] - hy[:-1, 1:] - hx[1:, 1:] + hx[1:, :-1])
        ez[0, :] = source[t]
    return ez


def laplacian(z: Array) -> Array:
    return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z


def gray_scott(u: Array, v: Array, steps: int) -> Array:
    for _ in range(steps):
        reaction = u * v**2
        u = u + 0.16 * laplacian(u) - reaction + 0.035 * (1 - u)
        v = v + 0.08 * laplacian(v) + reaction - 0.1 * v
    return u, v


def life(board: Array, steps: int) -> Array:
    rows, columns = board.shape
    for _ in range(steps):
        padded = np.pad(board, 1)
        near = sum(padded[i : i + rows, j : j + columns] for i in range(3) for j in range(3))
        board = ((near == 3) | ((board == 1) & (near == 4))).astype(np.uint8)
    return board


def poisson(f: Array, tolerance: float) -> Array:
    u = np.zeros(f.shape)
    change = np.inf
    while change > tolerance:
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (
            old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2] - f[1:-1, 1:-1]
        )
        change = np.abs(u - old).max()
    return u


# Linear algebra


def gemm(a: Array, b: Array, c: Array) -> Array:
    return 1.5 * a @ b + 1.2 * c


def atax(a: Array, x: Array) -> Array:
    return (a @ x) @ a


def gemver(a: Array, u: Array, v: Array, y: Array) -> Array:
    b = a + np.outer(u, v) + np.outer(v, y)
    x = 1.2 * y @ b + u
    return 1.5 * b @ x


def conjugate_gradient(a: Array, b: Array, steps: int) -> Array:
    x = np.zeros(len(b))
    r = b.copy()
    p = r.copy()
    for _ in range(steps):
        ap = a @ p
        rr = r @ r
        alpha = rr / (p @ ap)
        x = x + alpha * p
        r = r - alpha * ap
        p = r + (r @ r) / rr * p
    return x


def floyd_warshall(distance: Array) -> Array:
    for k in range(len(distance)):
        distance = np.minimum(distance, distance[:, k, None] + distance[k, :])
    return distance


def ridge(x: Array, y: Array) -> Array:
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    weights = np.linalg.solve(z.T @ z + 0.1 * np.eye(z.shape[1]), z.T @ y)
    return weights, np.sqrt(np.mean((z @ weights - y) ** 2))


# Physics


def n_body(position: Array, velocity: Array, mass: Array, steps: int) -> Array:
    for _ in range(steps):
        d = position[None, :, :] - position[:, None, :]
        inverse_cube = ((d**2).sum(axis=-1) + 0.01) ** -1.5
        velocity = velocity + 0.001 * (d * (mass * inverse_cube)[:, :, None]).sum(axis=1)
        position = position + 0.001 * velocity
    return position, velocity


def lennard_jones(position: Array, box: float) -> Array:
    d = position[:, None, :] - position[None, :, :]
    d -= box * np.round(d / box)
    r2 = (d**2).sum(axis=2)
    near = (r2 > 0) & (r2 < 6.25)
    inverse6 = 1 / r2[near] ** 3
    return np.sum(2 * (inverse6**2 - inverse6))


def mandelbrot(c: Array, steps: int) -> Array:
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=int)
    for _ in range(steps):
        inside = np.abs(z) < 2
        z[inside] = z[inside] ** 2 + c[inside]
        counts[inside] += 1
    return counts


def lorenz(state: Array, steps: int) -> Array:
    def slope(s: Array) -> Array:
        x, y, z = s
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    for _ in range(steps):
        half = state + 0.0025 * slope(state)
        state = state + 0.005 * slope(half)
    return state


def split_step(psi: Array, potential: Array, steps: int) -> Array:
    k = 2 * np.pi * np.fft.fftfreq(psi.shape[-1], 0.1)
    drift = np.exp(-0.005j * k**2)
    for _ in range(steps):
        psi = psi * np.exp(-0.01j * (potential + np.abs(psi) ** 2))
        psi = np.fft.ifft(drift * np.fft.fft(psi))
    return np.abs(psi) ** 2


def haversine(latitude: Array, longitude: Array) -> Array:
    phi, lam = np.radians(latitude), np.radians(longitude)
    a = np.sin(np.diff(phi) / 2) ** 2
    a = a + np.cos(phi[:-1]) * np.cos(phi[1:]) * np.sin(np.diff(lam) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(a))


def vorticity(u: Array, v: Array) -> Array:
    du_dy, du_dx = np.gradient(u, 0.1)
    dv_dy, dv_dx = np.gradient(v, 0.1)
    return dv_dx - du_dy, np.mean((du_dx + dv_dy) ** 2)


# Finance


def black_scholes(spot: Array, strike: Array, years: Array) -> Array:
    def cdf(x: Array) -> Array:
        return 0.5 * (1 + erf(x / np.sqrt(2)))

    rate, sigma = 0.03, 0.25
    d1 = (np.log(spot / strike) + (rate + sigma**2 / 2) * years) / (sigma * np.sqrt(years))
    d2 = d1 - sigma * np.sqrt(years)
    return spot * cdf(d1) - strike * np.exp(-rate * years) * cdf(d2)


def asian_option(noise: Array) -> Array:
    dt = 1 / noise.shape[1]
    paths = 100 * np.exp(np.cumsum((0.03 - 0.02) * dt + 0.2 * np.sqrt(dt) * noise, axis=1))
    return np.exp(-0.03) * np.maximum(paths.mean(axis=1) - 100, 0).mean()


def garch(returns: Array) -> Array:
    variance = np.empty(returns.shape)
    variance[0] = returns.var(axis=0)
    for t in range(1, len(returns)):
        variance[t] = 1e-6 + 0.1 * returns[t - 1] ** 2 + 0.85 * variance[t - 1]
    return -0.5 * np.sum(np.log(variance) + returns**2 / variance, axis=0)


def drawdown(prices: Array) -> Array:
    peak = np.maximum.accumulate(prices, axis=0)
    returns = np.diff(prices, axis=0) / prices[:-1]
    return (1 - prices / peak).max(axis=0), returns.mean(axis=0) / returns.std(axis=0)


def bollinger(price: Array) -> Array:
    windows = sliding_window_view(price, 20)
    return (price[19:] - windows.mean(axis=1)) / windows.std(axis=1)


# Images


def blur(image: Array) -> Array:
    height, width, _ = image.shape
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), mode="edge").astype(np.float32)
    kernel = np.array([[1, 2, 1], [2, 4, 2], [1, 2, 1]], np.float32) / 16
    out = np.zeros(image.shape, np.float32)
    for i in range(3):
        for j in range(3):
            out += kernel[i, j] * padded[i : i + height, j : j + width]
    return out.astype(np.uint8)


def sobel(g: Array) -> Array:
    gx = g[:-2, 2:] + 2 * g[1:-1, 2:] + g[2:, 2:] - g[:-2, :-2] - 2 * g[1:-1, :-2] - g[2:, :-2]
    gy = g[2:, :-2] + 2 * g[2:, 1:-1] + g[2:, 2:] - g[:-2, :-2] - 2 * g[:-2, 1:-1] - g[:-2, 2:]
    edges = np.sqrt(gx**2 + gy**2)
    edges[edges < 0.5] = 0
    return edges


def equalize(image: Array) -> Array:
    cdf = np.bincount(image.ravel(), minlength=256).cumsum()
    table = np.round(255 * cdf / cdf[-1]).astype(np.uint8)
    return table[image]


def srgb_to_linear(image: Array) -> Array:
    x = image.astype(np.float32) / 255
    bright = x > 0.04045
    x[bright] = ((x[bright] + 0.055) / 1.055) ** 2.4
    x[~bright] /= 12.92
    return x


# Statistics


def k_means(points: Array, centres: Array, steps: int) -> Array:
    for _ in range(steps):
        labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        centres = np.array([points[labels == k].mean(axis=0) for k in range(len(centres))])
    return centres


def kernel_density(samples: Array, grid: Array) -> Array:
    width = 1.06 * samples.std() * len(samples) ** -0.2
    z = (grid[:, None] - samples) / width
    return np.exp(-0.5 * z**2).mean(axis=1) / (width * np.sqrt(2 * np.pi))


def correlation(x: Array) -> Array:
    return np.corrcoef(x, rowvar=False)


def robust_scale(x: Array) -> Array:
    low, high = np.percentile(x, [25, 75], axis=1, keepdims=True)
    return np.clip((x - np.median(x, axis=1, keepdims=True)) / (high - low), -3, 3)


def anomalies(readings: Array) -> Array:
    z = (readings - np.nanmean(readings, axis=0)) / np.nanstd(readings, axis=0)
    return np.where(np.isnan(z), 0, z), (np.abs(z) > 3).sum(axis=0)


def calibrate(raw: Array, knots: Array, values: Array) -> Array:
    corrected = np.interp(raw, knots, values)
    counts, _ = np.histogram(corrected, bins=50, range=(0, 1))
    return corrected, counts


def logistic_regression(x: Array, y: Array, steps: int) -> Array:
    w = np.zeros(x.shape[1])
    for _ in range(steps):
        p = 1 / (1 + np.exp(-x @ w))
        w -= 0.5 * x.T @ (p - y) / len(y)
    return w


def softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)
