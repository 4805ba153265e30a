"""Subspace error and time of all seven folding methods on simulated data.

python -m bench.methods [data sets a design]
"""

import os
import sys
import time

import jax
import numpy as np
from tabulate import tabulate

import jaxfold as jf

N, DATA_SETS = 300, 10
METHODS = {
    "FLAD": jf.FLAD,
    "FELAD": jf.FELAD,
    "SIR": jf.FoldedSIR,
    "SAVE": jf.FoldedSAVE,
    "DR": jf.FoldedDR,
    "DCOV": jf.FoldedDCOV,
    "MAVE": jf.FoldedMAVE,
}
SIZES = [((6, 5), (2, 1)), ((4, 3, 3), (2, 1, 1))]  # Shape and dims
DESIGNS = {
    "mean only": {"covariance_signal": 0},
    "covariance only": {"mean_signal": 0},
    "envelope": {"envelope": True},
    "non-normal (t₅)": {"df": 5},
}


def run(model, data):
    start = time.perf_counter()
    fit = model.fit(data.X, data.y)
    seconds = time.perf_counter() - start
    return jf.subspace_distance(fit.bases, data.bases), seconds, fit.converged


def main(data_sets):
    errors, times, failures = [], [], 0
    for shape, dims in SIZES:
        for design, settings in DESIGNS.items():
            keys = map(jax.random.key, range(data_sets))
            samples = [jf.simulate.folding(key, N, shape, dims, **settings) for key in keys]
            results = np.array([[run(m(dims), data) for data in samples] for m in METHODS.values()])
            # The median time leaves out the one call that compiles.
            error, seconds, _ = np.median(results, axis=1).T
            label = [" × ".join(map(str, shape)), design]
            errors.append([*label, *(f"{e:.2f}" for e in error)])
            times.append([*label, *(f"{1e3 * s:.1f}" for s in seconds)])
            failures += np.sum(results[..., 2] == 0)

    print(f"JAX {jax.__version__}, {os.cpu_count()} cores, float64")
    print(f"{data_sets} data sets of {N} samples a design; {failures} fits did not converge")
    for title, rows in {"Median subspace error": errors, "Median time, ms": times}.items():
        table = tabulate(rows, ["Shape", "Design", *METHODS], "github", disable_numparse=True)
        print(f"\n{title}\n\n{table}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else DATA_SETS)
