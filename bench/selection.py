"""How often each criterion finds the true dims, and what a grid costs. Prints Markdown tables.

python -m bench.selection [--datasets 200] [--only accuracy time]
"""

import argparse
import os
import subprocess
import sys
import time
import warnings

import jax
import numpy as np
from tabulate import tabulate

import jaxfold as jf

TRUE_DIMS = (2, 1)
# The resampling criteria cost more, so they get a smaller grid and a share of the data sets.
CRITERIA = {
    "bic": ({}, 1),
    "aic": ({}, 1),
    "cv": ({"max_dims": (3, 2)}, 1 / 4),
    "bootstrap": ({"max_dims": (3, 2)}, 1 / 4),
    "lrt": ({"max_dims": (2, 2), "replicates": 19}, 1 / 4),
}

SETUP = """
import jax
import jaxfold as jf
data = jf.datasets.load_pbc()
model = jf.FLAD(dims=(1, 1), slices=8)
"""
SCRIPTS = {
    "README example": """
fit = model.fit(data.X, data.y)
boot = jf.bootstrap(model, data.X, data.y, replicates=1000, key=jax.random.key(0))
print(boot.summary(data.coords))
""",
    "3 × 4 grid by BIC": "print(jf.select_dims(model, data.X, data.y).summary())",
    "3 × 4 grid by cross-validation": (
        "print(jf.select_dims(model, data.X, data.y, criterion='cv').summary())"
    ),
}


def accuracy_table(datasets):
    """Each data set comes from its own population."""
    rows, model = [], jf.FLAD((1, 1))
    for criterion, (options, share) in CRITERIA.items():
        chosen = []
        for number in range(max(1, round(share * datasets))):
            X, y, _ = jf.simulate.folding(jax.random.key(number), 900, (5, 4), TRUE_DIMS)
            chosen.append(
                jf.select_dims(model, X, y, criterion=criterion, progress=False, **options).dims
            )
        right, short = np.equal(chosen, TRUE_DIMS).all(1), np.less(chosen, TRUE_DIMS).any(1)
        shares = [100 * np.mean(kind) for kind in (right, short, ~right & ~short)]
        rows.append([criterion, options.get("max_dims", (5, 4)), len(chosen), *shares])
    headers = ["Criterion", "Grid", "Data sets", "True dims, %", "Too small, %", "Too large, %"]
    return tabulate(rows, headers, "github", floatfmt=".1f")


def time_table(repeats=3):
    """New processes with no compilation cache, in turns so that they share any other load."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    times = {name: [] for name in SCRIPTS}
    for _ in range(repeats):
        for name, script in SCRIPTS.items():
            start, before = time.perf_counter(), os.times()
            command = [sys.executable, "-c", SETUP + script]
            subprocess.run(command, env=environment, check=True, capture_output=True)
            cpu = sum(os.times()[2:4]) - sum(before[2:4])
            times[name].append((time.perf_counter() - start, cpu))
    medians = {name: np.median(values, axis=0) for name, values in times.items()}
    readme = medians["README example"]
    rows = [[name, *both, *(both / readme)] for name, both in medians.items()]
    headers = ["New process", "Wall, s", "CPU, s", "Wall ÷ README", "CPU ÷ README"]
    return tabulate(rows, headers, "github", floatfmt=".2f")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=200)
    parser.add_argument("--only", nargs="+", choices=["accuracy", "time"])
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "No candidate beats")
    for name in arguments.only or ["accuracy", "time"]:
        print(
            accuracy_table(arguments.datasets) if name == "accuracy" else time_table(), end="\n\n"
        )
    print(f"JAX {jax.__version__}")


if __name__ == "__main__":
    main()
