"""FLAD's bootstrap on a GPU in both precisions, beside the same machine's CPU."""

import jax
import numpy as np
from tabulate import tabulate

import jaxfold as jf

from .workloads import timed, workload

REPLICATES = {"small": 100_000, "medium": 10_000, "cube": 1000, "wide": 100}


def seconds(name, device, dtype):
    """The first call, and the best later one."""
    X, y, settings, _ = workload(name)
    with jax.enable_x64(dtype == np.float64):
        model, X = jf.FLAD(**settings), jax.device_put(X.astype(dtype), device)
        options = {"key": jax.random.key(0), "init": model.fit(X, y).bases, "progress": False}

        def call():
            return jf.bootstrap(model, X, y, replicates=REPLICATES[name], **options)

        return timed(call)[1], timed(call, 2)[1]


def main():
    card, cpu, rows = jax.devices()[0], jax.devices("cpu")[0], []
    for name, replicates in REPLICATES.items():
        for dtype in np.float32, np.float64:
            (first, later), (_, on_cpu) = seconds(name, card, dtype), seconds(name, cpu, dtype)
            rows.append([name, replicates, dtype.__name__, first, later, on_cpu, on_cpu / later])
    print(f"JAX {jax.__version__} on {card.device_kind}\n")
    headers = ["Workload", "Replicates", "dtype", "First, s", "Later, s", "CPU, s", "Ratio"]
    print(tabulate(rows, headers, "github", floatfmt=".3g"))


if __name__ == "__main__":
    main()
