"""The arguments of each program, of sizes at which NumPy takes some tens of milliseconds."""

from collections.abc import Callable
from typing import Any

import numpy as np


def arguments(name: str) -> tuple[Any, ...]:
    return _MAKERS[name](np.random.default_rng(0))


def _positive_definite(r: np.random.Generator, n: int) -> Any:
    a = r.random((n, n))
    return a + a.T + np.diag(np.linspace(40, 4000, n))


def _with_gaps(r: np.random.Generator, *shape: int) -> Any:
    return np.where(r.random(shape) < 0.05, np.nan, r.normal(size=shape))


_MAKERS: dict[str, Callable[[np.random.Generator], tuple[Any, ...]]] = {
    "jacobi_2d": lambda r: (*r.random((2, 500, 500)).copy(), 40),
    "heat_1d": lambda r: (r.random(20_000), 1000),
    "heat_3d": lambda r: (r.random((80, 80, 80)), 20),
    "fdtd_2d": lambda r: (r.random((400, 400)), np.sin(np.arange(50) / 5)),
    "gray_scott": lambda r: (r.random((256, 256)), r.random((256, 256)) / 4, 100),
    "life": lambda r: (r.integers(0, 2, (1000, 1000), np.uint8), 30),
    "poisson": lambda r: (r.normal(size=(500, 500)), 0.05),
    "gemm": lambda r: tuple(r.random((3, 800, 800))),
    "atax": lambda r: (r.random((3000, 3000)), r.random(3000)),
    "gemver": lambda r: (r.random((2000, 2000)), *r.random((3, 2000))),
    "conjugate_gradient": lambda r: (_positive_definite(r, 1000), r.random(1000), 30),
    "floyd_warshall": lambda r: (r.integers(1, 1000, (400, 400), np.int32),),
    "ridge": lambda r: (r.normal(size=(50_000, 40)), r.normal(size=50_000)),
    "n_body": lambda r: (*r.normal(size=(2, 400, 3)), r.random(400), 10),
    "lennard_jones": lambda r: (r.random((1000, 3)) * 12, 12.0),
    "mandelbrot": lambda r: (np.linspace(-2, 1, 400) + 1j * np.linspace(-1, 1, 300)[:, None], 50),
    "lorenz": lambda r: (r.normal(size=(3, 10_000)), 200),
    "split_step": lambda r: (r.random((32, 1024)) + 0j, np.linspace(-3, 3, 1024) ** 2, 20),
    "haversine": lambda r: (r.uniform(-60, 60, 1_000_000), r.uniform(-80, 80, 1_000_000)),
    "vorticity": lambda r: tuple(r.random((2, 1200, 1200))),
    "black_scholes": lambda r: (*r.uniform(50, 150, (2, 1_000_000)), r.uniform(0.1, 2, 1_000_000)),
    "asian_option": lambda r: (r.normal(size=(10_000, 252)),),
    "garch": lambda r: (r.normal(size=(1000, 1000)) / 100,),
    "drawdown": lambda r: (np.exp(r.normal(size=(2500, 800)).cumsum(0) / 100),),
    "bollinger": lambda r: (100 + r.normal(size=300_000).cumsum(),),
    "blur": lambda r: (r.integers(0, 256, (1080, 1920, 3), np.uint8),),
    "sobel": lambda r: (r.integers(0, 256, (1080, 1920)).astype(np.float32) / 256,),
    "equalize": lambda r: (r.binomial(255, 0.4, (2000, 2000)).astype(np.uint8),),
    "srgb_to_linear": lambda r: (r.integers(0, 256, (1080, 1920, 3), np.uint8),),
    "k_means": lambda r: (r.normal(size=(20_000, 8)), r.normal(size=(8, 8)), 10),
    "kernel_density": lambda r: (r.normal(size=10_000), np.linspace(-4, 4, 400)),
    "correlation": lambda r: (r.normal(size=(5000, 300)),),
    "robust_scale": lambda r: (r.normal(size=(1000, 1000)),),
    "anomalies": lambda r: (_with_gaps(r, 20_000, 100),),
    "calibrate": lambda r: (r.random(1_000_000), *np.sort(r.random((2, 100)))),
    "logistic_regression": lambda r: (r.normal(size=(20_000, 50)), r.random(20_000).round(), 20),
    "softmax": lambda r: (r.standard_normal((4096, 1024), np.float32),),
}
NAMES = list(_MAKERS)
