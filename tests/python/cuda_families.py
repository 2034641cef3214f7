"""Prints how many plans each seed's model takes for nine shapes. test_cuda.py gives it the mock."""

import sys

import numpy as np

import fusile
from onnx_models import noise
from test_families import RandomModel, count_plans_of_equal_runs

for seed in map(int, sys.argv[1:]):
    model = RandomModel(seed)
    other, first = model.random.choice([2, 5]), model.random.choice([27, 60])
    shapes = [(other + size % 9 // 8, size) for size in range(first, first + 9)]
    feeds = [{"x": noise(*shape[:: 1 if seed % 2 else -1], 8)} for shape in shapes]
    print(count_plans_of_equal_runs(model.content, feeds, target="cuda"))

    cuda, cpu = fusile.load(model.content, target="cuda"), fusile.load(model.content)
    for inputs in feeds[:4]:
        for found, wanted in zip(cuda.run(inputs).values(), cpu.run(inputs).values(), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-3 * np.abs(wanted).max())
