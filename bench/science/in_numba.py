"""The programs for Numba: as parallel loops, which is how it is at its best. Those that are only
products or whole-array arithmetic run as they are. It has no Fourier transform."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import prange

from bench.science import programs
from bench.science.programs import Array

_AS_THEY_ARE = "gemm atax conjugate_gradient haversine"


def translation(name: str) -> Callable[..., Any] | None:
    return getattr(programs, name) if name in _AS_THEY_ARE.split() else globals().get(name)


def jacobi_2d(a: Array, b: Array, steps: int) -> Array:
    for _ in range(2 * steps):
        for i in prange(1, len(a) - 1):
            for j in range(1, a.shape[1] - 1):
                b[i, j] = 0.25 * (a[i, j - 1] + a[i, j + 1] + a[i - 1, j] + a[i + 1, j])
        a, b = b, a
    return a


def heat_1d(u: Array, steps: int) -> Array:
    u, new = u.copy(), u.copy()
    for _ in range(steps):
        for i in range(len(u) - 2):
            new[i + 1] = u[i + 1] + 0.2 * (u[i + 2] - 2 * u[i + 1] + u[i])
        u, new = new, u
    return u


def heat_3d(u: Array, steps: int) -> Array:
    u, new = u.copy(), u.copy()
    for _ in range(steps):
        for i in prange(1, len(u) - 1):
            for j in range(1, u.shape[1] - 1):
                for k in range(1, u.shape[2] - 1):
                    near = u[i + 1, j, k] + u[i - 1, j, k] + u[i, j + 1, k] + u[i, j - 1, k]
                    near += u[i, j, k + 1] + u[i, j, k - 1]
                    new[i, j, k] = u[i, j, k] + 0.1 * (near - 6 * u[i, j, k])
        u, new = new, u
    return u


def fdtd_2d(ez: Array, source: Array) -> Array:
    ez, hx, hy = ez.copy(), np.zeros(ez.shape), np.zeros(ez.shape)
    rows, columns = ez.shape
    for pulse in source:
        for i in prange(rows):
            for j in range(columns - 1):
                hx[i, j] -= 0.5 * (ez[i, j + 1] - ez[i, j])
            for j in range(columns if i < rows - 1 else 0):
                hy[i, j] += 0.5 * (ez[np.int64(i) + 1, j] - ez[i, j])
        for i in prange(1, rows):
            for j in range(1, columns):
                ez[i, j] += 0.5 * (hy[i, j] - hy[i - 1, j] - hx[i, j] + hx[i, j - 1])
        for j in range(columns):
            ez[0, j] = pulse
    return ez


def gray_scott(u: Array, v: Array, steps: int) -> Array:
    u, v, new_u, new_v = u.copy(), v.copy(), np.empty_like(u), np.empty_like(v)
    rows, columns = u.shape
    for _ in range(steps):
        for i in prange(rows):
            up, down = np.int64(i) - 1, (np.int64(i) + 1) % rows
            for j in range(columns):
                right = j + 1 if j + 1 < columns else 0
                a, b = u[i, j], v[i, j]
                bend_u = u[up, j] + u[down, j] + u[i, j - 1] + u[i, right] - 4 * a
                bend_v = v[up, j] + v[down, j] + v[i, j - 1] + v[i, right] - 4 * b
                new_u[i, j] = a + 0.16 * bend_u - a * b * b + 0.035 * (1 - a)
                new_v[i, j] = b + 0.08 * bend_v + a * b * b - 0.1 * b
        u, v, new_u, new_v = new_u, new_v, u, v
    return u, v


def life(board: Array, steps: int) -> Array:
    rows, columns = board.shape
    now = np.zeros((rows + 2, columns + 2), np.uint8)
    now[1:-1, 1:-1] = board
    new = now.copy()
    for _ in range(steps):
        for i in prange(1, rows + 1):
            a, b, c, out = now[i - 1], now[i], now[i + 1], new[i]
            for j in range(columns):
                sides = a[j] + b[j] + c[j] + a[j + 2] + b[j + 2] + c[j + 2]
                near = np.uint8(sides + a[j + 1] + b[j + 1] + c[j + 1])
                out[j + 1] = (near == 3) | ((b[j + 1] == 1) & (near == 4))
        now, new = new, now
    return now[1:-1, 1:-1].copy()


def poisson(f: Array, tolerance: float) -> Array:
    grids, sweeps = np.zeros((2, len(f), f.shape[1])), 0
    changes = np.zeros(len(f), np.int64)
    while sweeps == 0 or changes.any():
        u, new = grids[sweeps % 2], grids[1 - sweeps % 2]
        for i in prange(1, len(f) - 1):
            count = 0
            for j in range(1, f.shape[1] - 1):
                new[i, j] = 0.25 * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1] - f[i, j])
                count += abs(new[i, j] - u[i, j]) > tolerance
            changes[i] = count
        sweeps += 1
    return grids[sweeps % 2]


def gemver(a: Array, u: Array, v: Array, y: Array) -> Array:
    partial, w = np.zeros((8, len(u))), np.zeros(len(a))
    for part in prange(8):
        for i in range(part * len(a) // 8, (part + 1) * len(a) // 8):
            for j in range(a.shape[1]):
                partial[part, j] += 1.2 * y[i] * (a[i, j] + u[i] * v[j] + v[i] * y[j])
    x = partial.sum(axis=0) + u
    for i in prange(len(a)):
        total = 0.0
        for j in range(a.shape[1]):
            total += (a[i, j] + u[i] * v[j] + v[i] * y[j]) * x[j]
        w[i] = 1.5 * total
    return w


def floyd_warshall(distance: Array) -> Array:
    d = distance.copy()
    for k in range(len(d)):
        through = d[k].copy()
        for i in prange(len(d)):
            row, first = d[i], d[i, k]
            for j in range(len(d)):
                row[j] = min(row[j], np.int32(first + through[j]))
    return d


def n_body(position: Array, velocity: Array, mass: Array, steps: int) -> Array:
    p, v = position.T.copy(), velocity.T.copy()
    for _ in range(steps):
        for i in prange(len(mass)):
            ax = ay = az = 0.0
            for j in range(len(mass)):
                dx, dy, dz = p[0, j] - p[0, i], p[1, j] - p[1, i], p[2, j] - p[2, i]
                r2 = dx * dx + dy * dy + dz * dz + 0.01
                pull = mass[j] / (r2 * math.sqrt(r2))
                ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
            v[0, i] += 0.001 * ax
            v[1, i] += 0.001 * ay
            v[2, i] += 0.001 * az
        p += 0.001 * v
    return p.T, v.T


def lennard_jones(position: Array, box: float) -> Array:
    p, energy = position.T.copy(), 0.0
    for i in prange(len(position)):
        for j in range(len(position)):
            r2 = 0.0
            for axis in range(3):
                d = p[axis, i] - p[axis, j]
                r2 += (d - box * np.rint(d / box)) ** 2
            inverse6 = 1 / r2**3
            energy += 2 * (inverse6**2 - inverse6) if 0 < r2 < 6.25 else 0.0
    return energy


def mandelbrot(c: Array, steps: int) -> Array:
    counts = np.zeros(c.shape, np.int64)
    for i in prange(len(c)):
        for j in range(c.shape[1]):
            z, count = 0j, 0
            while count < steps and z.real**2 + z.imag**2 < 4:
                z, count = z * z + c[i, j], count + 1
            counts[i, j] = count
    return counts


def lorenz(state: Array, steps: int) -> Array:
    xs, ys, zs = state[0].copy(), state[1].copy(), state[2].copy()
    for _ in range(steps):
        for i in prange(len(xs)):
            x, y, z = xs[i], ys[i], zs[i]
            a = x + 0.0025 * (10 * (y - x))
            b = y + 0.0025 * (x * (28 - z) - y)
            c = z + 0.0025 * (x * y - 8 / 3 * z)
            xs[i] = x + 0.005 * (10 * (b - a))
            ys[i] = y + 0.005 * (a * (28 - c) - b)
            zs[i] = z + 0.005 * (a * b - 8 / 3 * c)
    return np.stack((xs, ys, zs))


def vorticity(u: Array, v: Array) -> Array:
    curl, total = np.empty_like(u), 0.0
    rows, columns = u.shape
    for i in prange(rows):
        up, down = max(int(i) - 1, 0), min(int(i) + 1, rows - 1)
        for j in range(columns):
            left, right = max(j - 1, 0), min(j + 1, columns - 1)
            dx, dy = 0.1 * (right - left), 0.1 * (down - up)
            curl[i, j] = (v[i, right] - v[i, left]) / dx - (u[down, j] - u[up, j]) / dy
            total += ((u[i, right] - u[i, left]) / dx + (v[down, j] - v[up, j]) / dy) ** 2
    return curl, total / u.size


def black_scholes(spot: Array, strike: Array, years: Array) -> Array:
    price = np.empty_like(spot)
    for i in prange(len(spot)):
        spread = 0.25 * math.sqrt(years[i])
        d1 = (math.log(spot[i] / strike[i]) + (0.03 + 0.25**2 / 2) * years[i]) / spread
        asset = spot[i] * (1 + math.erf(d1 / math.sqrt(2)))
        cash = strike[i] * math.exp(-0.03 * years[i]) * (1 + math.erf((d1 - spread) / math.sqrt(2)))
        price[i] = 0.5 * (asset - cash)
    return price


def asian_option(noise: Array) -> Array:
    dt, payoff = 1 / noise.shape[1], 0.0
    for i in prange(len(noise)):
        walk = total = 0.0
        for step in noise[i]:
            walk += 0.01 * dt + 0.2 * math.sqrt(dt) * step
            total += 100 * math.exp(walk)
        payoff += max(total * dt - 100, 0)
    return math.exp(-0.03) * payoff / len(noise)


def garch(returns: Array) -> Array:
    likelihood = np.empty(returns.shape[1])
    for j in prange(len(likelihood)):
        series = returns[:, j].copy()
        variance, total = series.var(), 0.0
        for r in series:
            total += math.log(variance) + r * r / variance
            variance = 1e-6 + 0.1 * r * r + 0.85 * variance
        likelihood[j] = -0.5 * total
    return likelihood


def drawdown(prices: Array) -> Array:
    days, count = prices.shape
    peak, (worst, total, squares) = prices[0].copy(), np.zeros((3, count))
    for t in range(1, days):
        for j in range(count):
            peak[j] = max(peak[j], prices[t, j])
            worst[j] = max(worst[j], 1 - prices[t, j] / peak[j])
            r = (prices[t, j] - prices[t - 1, j]) / prices[t - 1, j]
            total[j] += r
            squares[j] += r * r
    mean = total / (days - 1)
    return worst, mean / np.sqrt(squares / (days - 1) - mean**2)


def bollinger(price: Array) -> Array:
    z = np.empty(len(price) - 19)
    for i in prange(len(z)):
        window, total, squares = price[i : i + 20], 0.0, 0.0
        for k in range(20):
            total += window[k]
        for k in range(20):
            squares += (window[k] - total / 20) ** 2
        z[i] = (window[19] - total / 20) / math.sqrt(squares / 20)
    return z


def blur(image: Array) -> Array:
    height, width, _ = image.shape
    flat, out = image.reshape(height, -1), np.empty((height, 3 * width), np.uint8)
    for i in prange(height):
        above, below = flat[max(np.int64(i) - 1, 0)], flat[min(np.int64(i) + 1, height - 1)]
        sums = np.empty(3 * width + 6, np.uint16)
        for j in range(3 * width):
            sums[j + 3] = above[j] + 2 * flat[i, j] + below[j]
        for j in range(3):
            sums[j], sums[3 * width + 3 + j] = sums[j + 3], sums[3 * width + j]
        for j in range(3 * width):
            out[i, j] = (sums[j] + 2 * sums[j + 3] + sums[j + 6]) >> 4
    return out.reshape(image.shape)


def sobel(g: Array) -> Array:
    edges, two = np.empty((len(g) - 2, g.shape[1] - 2), g.dtype), np.float32(2)
    for i in prange(1, len(g) - 1):
        a, b, c = g[i - 1], g[i], g[i + 1]
        for j in range(edges.shape[1]):
            gx = a[j + 2] + two * b[j + 2] + c[j + 2] - a[j] - two * b[j] - c[j]
            gy = c[j] + two * c[j + 1] + c[j + 2] - a[j] - two * a[j + 1] - a[j + 2]
            edge = np.sqrt(gx * gx + gy * gy)
            edges[i - 1, j] = np.float32(0) if edge < 0.5 else edge
    return edges


def equalize(image: Array) -> Array:
    counts, out = np.zeros(256, np.int64), np.empty_like(image)
    for level in image.ravel():
        counts[level] += 1
    table = np.rint(255 * counts.cumsum() / image.size).astype(np.uint8)
    for i in prange(len(image)):
        for j in range(image.shape[1]):
            out[i, j] = table[image[i, j]]
    return out


def srgb_to_linear(image: Array) -> Array:
    flat, out, f = image.ravel(), np.empty(image.size, np.float32), np.float32
    for i in prange(len(flat)):
        x = f(flat[i]) / f(255)
        out[i] = ((x + f(0.055)) / f(1.055)) ** f(2.4) if x > 0.04045 else x / f(12.92)
    return out.reshape(image.shape)


def k_means(points: Array, centres: Array, steps: int) -> Array:
    labels = np.empty(len(points), np.int64)
    for _ in range(steps):
        for i in prange(len(points)):
            least = np.inf
            for k in range(len(centres)):
                distance = 0.0
                for j in range(points.shape[1]):
                    distance += (points[i, j] - centres[k, j]) ** 2
                if distance < least:
                    least, labels[i] = distance, k
        sums, counts = np.zeros(centres.shape), np.zeros((len(centres), 1))
        for i in range(len(points)):
            counts[labels[i], 0] += 1
            for j in range(points.shape[1]):
                sums[labels[i], j] += points[i, j]
        centres = sums / counts
    return centres


def kernel_density(samples: Array, grid: Array) -> Array:
    width, density = 1.06 * samples.std() * len(samples) ** -0.2, np.empty_like(grid)
    for i in prange(len(grid)):
        total = 0.0
        for sample in samples:
            total += math.exp(-0.5 * ((grid[i] - sample) / width) ** 2)
        density[i] = total / (len(samples) * width * math.sqrt(2 * math.pi))
    return density


def robust_scale(x: Array) -> Array:
    out = np.empty_like(x)
    for i in prange(len(x)):
        low, middle, high = np.percentile(x[i], np.array([25.0, 50, 75]))
        for j in range(x.shape[1]):
            out[i, j] = min(max((x[i, j] - middle) / (high - low), -3), 3)
    return out


def anomalies(readings: Array) -> Array:
    rows, columns = readings.shape
    (total, squares, count), z = np.zeros((3, columns)), np.empty_like(readings)
    for i in range(rows):
        for j in range(columns):
            x = readings[i, j]
            total[j] += x if x == x else 0
            squares[j] += x * x if x == x else 0
            count[j] += x == x
    mean, outliers = total / count, np.zeros(columns, np.int64)
    spread = np.sqrt(squares / count - mean**2)
    for i in range(rows):
        for j in range(columns):
            x = (readings[i, j] - mean[j]) / spread[j]
            z[i, j] = x if x == x else 0
            outliers[j] += abs(x) > 3
    return z, outliers


def calibrate(raw: Array, knots: Array, values: Array) -> Array:
    corrected = np.interp(raw, knots, values)
    return corrected, np.histogram(corrected, 50, (0.0, 1.0))[0]


def logistic_regression(x: Array, y: Array, steps: int) -> Array:
    w = np.zeros(x.shape[1])
    for _ in range(steps):
        w -= 0.5 * ((1 / (1 + np.exp(-(x @ w))) - y) @ x) / len(y)
    return w


def softmax(x: Array) -> Array:
    out = np.empty_like(x)
    for i in prange(len(x)):
        most, total = x[i].max(), np.float32(0)
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - most)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total
    return out
