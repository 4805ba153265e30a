"""Time and peak memory of large jobs, and of a first run. Each job has a process of its own."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import jax
import numpy as np
import psutil
from tabulate import tabulate

import jaxfold as jf

from .workloads import timed, workload

KEY = jax.random.key(0)
README = Path(__file__).parents[1] / "README.md"


def wide(method, length):
    X, y, _ = jf.simulate.folding(KEY, 122, (64, length), (2, 2), n_classes=2, mean_signal=3)
    model = method((2, 2))
    return lambda: jf.bootstrap(
        model, X, y, replicates=16, key=KEY, init=model.fit(X, y).bases, progress=False
    )


def wide_fit(shape):
    X, y, _ = jf.simulate.folding(KEY, 122, shape, (2, 2), n_classes=2, mean_signal=3)
    return lambda: jf.FLAD((2, 2)).fit(X, y)


def pbc(replicates):
    X, y, settings, _ = workload("small")
    model = jf.FLAD(**settings)
    init = model.fit(X, y).bases
    return lambda: jf.bootstrap(
        model, X, y, replicates=replicates, key=KEY, init=init, progress=False
    )


def tall(copies):
    """The tall workload's population, written to a file a part at a time."""
    population = jf.simulate.folding_population(KEY, (16, 16), (3, 3), n_classes=10)
    part, labels = 20_000, []
    with tempfile.TemporaryFile() as file:
        for seed in range(10 * copies):
            X, y, _ = population.sample(jax.random.key(seed), part)
            X.tofile(file)
            labels.append(y)
        mapped = np.memmap(file, float, "r", shape=(part * len(labels), 16, 16))
    return lambda: jf.FLAD((3, 3)).fit(mapped, np.concatenate(labels))


JOBS = {
    "wide: FLAD fit and 16 replicates": lambda: wide(jf.FLAD, 256),
    "wide: FELAD fit and 16 replicates": lambda: wide(jf.FELAD, 256),
    "wide: FLAD fit": lambda: wide_fit((64, 256)),
    "wide with ten times the cells: FLAD fit": lambda: wide_fit((200, 820)),
    "small: 100,000 replicates": lambda: pbc(100_000),
    "small: 1,000,000 replicates": lambda: pbc(1_000_000),
    "tall: fit from a memory map": lambda: tall(1),
    "tall with ten times the rows": lambda: tall(10),
}


def run_job(name):
    """Print seconds for the first and second call, and peak GB without any mapped files."""
    call, process, peak = JOBS[name](), psutil.Process(), 0

    def watch():
        nonlocal peak
        while True:
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    print(*(f"{x:.2f}" for x in (timed(call)[1], timed(call)[1], peak / 1e9)))


def readme_example_seconds():
    """The README's first example, in a new process with no compilation cache."""
    example = README.read_text().split("```python\n")[1].split("```")[0]
    environment = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-c", example]
    return timed(
        lambda: subprocess.run(command, env=environment, check=True, capture_output=True), 3
    )[1]


def main():
    rows = [["README example, whole process", f"{readme_example_seconds():.2f}"]]
    for name in JOBS:
        output = subprocess.check_output([sys.executable, "-m", "bench.scale", name], text=True)
        rows.append([name, *output.split()])
    headers = ["Job", "First call, s", "Second call, s", "Peak memory, GB"]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    run_job(sys.argv[1]) if len(sys.argv) > 1 else main()
