"""The data that the benchmarks run on, and how they time a call."""

import time
from typing import NamedTuple

import jax
import numpy as np

import jaxfold as jf


class Workload(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    settings: dict
    replicates: int


_SIMULATED = {
    "medium": (600, (10, 10), (2, 2), 3, 200),
    "cube": (2000, (8, 8, 8), (2, 2, 2), 3, 32),
    "wide": (122, (64, 256), (2, 2), 2, 100),
    "tall": (200_000, (16, 16), (3, 3), 10, 0),
}


def workload(name, seed=0):
    if name == "small":
        pbc = jf.datasets.load_pbc()
        return Workload(pbc.X, pbc.y, {"dims": (1, 1), "slices": 8}, 1000)
    n, shape, dims, n_classes, replicates = _SIMULATED[name]
    # With 130 cells for each sample, only a strong signal stands out from the noise.
    signal = 3 if name == "wide" else 1
    X, y, _ = jf.simulate.folding(
        jax.random.key(seed), n, shape, dims, n_classes=n_classes, mean_signal=signal
    )
    return Workload(X, y, {"dims": dims}, replicates)


def timed(call, repeats=1):
    """The result, and the shortest of `repeats` times in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return result, min(times)
