"""The PBC bootstrap of the five comparison methods against NumPy and SciPy, and memory at scale.

python -m bench.rivals [speed | memory]
"""

import functools
import multiprocessing
import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import jaxfold as jf

from . import rivals_numpy
from .workloads import timed

REPLICATES = 1000
BASELINE_REPLICATES = 200
SEARCH_REPLICATES = 128
LARGE_N = 20_000
MODELS = {
    "SIR": jf.FoldedSIR((1, 1), slices=rivals_numpy.SLICES),
    "SAVE": jf.FoldedSAVE((1, 1), slices=rivals_numpy.SLICES),
    "DR": jf.FoldedDR((1, 1), slices=rivals_numpy.SLICES),
    "DCOV": jf.FoldedDCOV((1, 1)),
    "MAVE": jf.FoldedMAVE((1, 1)),
}


def baseline(name, data, boot):
    """Seconds a replicate at the better BLAS thread count, and how the two optima compare."""
    counts = [boot.weights(b) for b in range(BASELINE_REPLICATES)]

    def loop():
        whiteners = rivals_numpy.mode_whiteners(data.X)
        start = boot.fit.bases
        return [rivals_numpy.refit(name, data.X, data.y, c, start, whiteners) for c in counts]

    runs = []
    for threads in {1, os.cpu_count()}:
        with threadpool_limits(threads):
            runs.append(timed(loop, 2))
    refits, seconds = min(runs, key=lambda run: run[1])
    gaps = np.array(
        [
            criterion([basis[b] for basis in boot.bases]) - criterion(bases)
            for b, (bases, criterion) in enumerate(refits)
        ]
    )
    return seconds / len(counts), f"{np.sum(gaps < -1e-4)} / {np.sum(gaps > 1e-4)}"


def speed_row(name, data):
    model = MODELS[name]
    run = functools.partial(
        jf.bootstrap, model, data.X, data.y, key=jax.random.key(0), progress=False
    )
    fit, first_fit = timed(lambda: model.fit(data.X, data.y))
    from_fit = functools.partial(run, replicates=REPLICATES, init=fit.bases)
    boot, first_boot = timed(from_fit)
    ours = timed(from_fit, 7)[1] / REPLICATES
    searching = timed(lambda: run(replicates=SEARCH_REPLICATES), 2)[1] / SEARCH_REPLICATES
    theirs, optima = baseline(name, data, boot)
    return {
        "Method": name,
        "jaxfold, ms": f"{1e3 * ours:.3f}",
        "SciPy, ms": f"{1e3 * theirs:.2f}",
        "Ratio": f"{theirs / ours:.1f}×",
        f"Better / worse optimum, of {BASELINE_REPLICATES}": optima,
        "Failed": int(boot.n_failed),
        "With the search, ms": f"{1e3 * searching:.2f}",
        "First fit, s": f"{first_fit:.1f}",
        "First bootstrap, s": f"{first_boot:.1f}",
    }


def memory_row(name):
    """Runs in a process of its own, whose peak includes Python and JAX."""
    generator = np.random.default_rng(0)
    X = generator.standard_normal((LARGE_N, 5, 4))
    a, b = np.ones(5) / np.sqrt(5), np.ones(4) / 2
    y = (X @ b @ a) ** 2 + 0.2 * generator.standard_normal(LARGE_N)
    fit, seconds = timed(lambda: MODELS[name].fit(X, y))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return {
        "Method": name,
        "Peak memory, GB": f"{peak / 1e9:.2f}",
        "First fit, s": f"{seconds:.0f}",
        "Converged": bool(fit.converged),
        "Subspace error": f"{jf.subspace_distance(fit.bases, (a, b)):.4f}",
    }


def show(title, rows):
    print(f"\n{title}\n\n{tabulate(rows, 'keys', 'github', disable_numparse=True)}", flush=True)


def main(parts):
    print(f"JAX {jax.__version__}, {os.cpu_count()} cores, float64")
    # First, because a new process inherits the peak of its parent.
    if "memory" in parts:
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            show(f"One fit of {LARGE_N:,} × 5 × 4", list(pool.map(memory_row, ["DCOV", "MAVE"])))
    if "speed" in parts:
        data = jf.datasets.load_pbc()
        show("One replicate of the PBC bootstrap", [speed_row(name, data) for name in MODELS])


if __name__ == "__main__":
    main(sys.argv[1:] or ["memory", "speed"])
