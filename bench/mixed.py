"""Accuracy and speed of the tensor response models.

python -m bench.mixed [speed] [accuracy] [serology]
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
from scipy.fft import dct
from tensorly.datasets import load_covid19_serology
from threadpoolctl import ThreadpoolController

import jaxfold as jf

from . import mixed_numpy
from .mixed_numpy import kron
from .workloads import timed

SHAPE, FIXED_CORE, RANDOM_CORE = (30, 5, 5), (8, 3, 3), (3, 2, 2)


def autoregressive(size):
    return 0.5 ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))


A = tuple(dct(np.eye(p), norm="ortho")[:, :k] for p, k in zip(SHAPE, FIXED_CORE, strict=True))
B = tuple(a[:, :q] for a, q in zip(A, RANDOM_CORE, strict=True))
R = tuple(scale * autoregressive(q) for scale, q in zip((25, 1, 1), RANDOM_CORE, strict=True))
E = tuple(np.diag(np.linspace(0.5, 1.5, p)) for p in SHAPE)
F = np.random.default_rng(0).normal(size=FIXED_CORE)
MEAN = (kron(A) @ F.ravel()).reshape(SHAPE)


def simulate(seed, n):
    return jf.simulate.tensor_mixed(jax.random.key(seed), n, MEAN, B, R, E)


def dense_covariance(random_covariances, noise_covariances):
    return kron(B) @ kron(random_covariances) @ kron(B).T + kron(noise_covariances)


def accuracy(n_data_sets=100, n=100):
    truth = dense_covariance(R, E)
    with_random_effect = tuple(slice(q) for q in RANDOM_CORE)
    models = {"separable": jf.TensorNormal(A), "exact": jf.TensorMixed(A, B)}
    scores = {name: [] for name in models}
    for seed in range(n_data_sets):
        Y, held_out = np.split(simulate(seed, 2 * n), 2)
        best = jf.tensor_mixed_log_density(held_out, MEAN, B, R, E)
        for name, model in models.items():
            fit = model.fit(Y)
            V = dense_covariance(*fit.estimates[1:]) if name == "exact" else kron(fit.covariances)
            covered = np.abs(fit.coefficients - F) < 1.959964 * fit.standard_errors()
            error = np.linalg.norm(V - truth) / np.linalg.norm(truth)
            gap = np.mean(fit.log_density(held_out) - best)
            scores[name].append((error, covered[with_random_effect].mean(), gap))
    measures = [
        "relative error of V",
        "coverage of 95% intervals, coefficients with a random effect",
        "held-out log-likelihood a subject, minus the truth's",
    ]
    columns = {"": measures, **{name: np.mean(rows, axis=0) for name, rows in scores.items()}}
    print(jf.Table(f"{n_data_sets} data sets of {n} subjects", columns))


def serology(n_folds=5):
    Y = np.asarray(load_covid19_serology().tensor)
    folds = np.random.default_rng(0).permutation(len(Y)) % n_folds
    rows = []
    for ranks, noise in [(None, "full"), ((2, 2), "full"), ((3, 4), "full"), ((3, 4), "diagonal")]:
        scores = np.empty(len(Y))
        for fold in range(n_folds):
            # Weights hold the test subjects out, of the design too.
            weights = (folds != fold).astype(float)
            model = jf.TensorNormal()
            if ranks:
                design = jf.tucker_design(Y, ranks, center=True, weights=weights)
                model = jf.TensorMixed(None, design, noise)
            scores[folds == fold] = model.fit(Y, weights=weights).log_density(Y)[folds == fold]
        rows.append((f"exact, core {ranks}, {noise} noise" if ranks else "separable", scores))
    gains = [scores - rows[0][1] for _, scores in rows]
    columns = {
        "model": [name for name, _ in rows],
        "log-likelihood a subject": [scores.mean() for _, scores in rows],
        "gain": [gain.mean() for gain in gains],
        "its std. error": [gain.std() / np.sqrt(len(gain)) for gain in gains],
    }
    print(jf.Table(f"Serology {Y.shape}, {n_folds}-fold cross-validation", columns))


def race(contenders, rounds):
    """The median time of each, taken in turns so that all meet the same load."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            time.sleep(0.2)  # Idle BLAS threads spin for a while, at the next contender's cost.
            function()
            times[name].append(timed(function)[1])
    return {name: np.median(values) for name, values in times.items()}


def numpy_contenders(run):
    controller = ThreadpoolController()

    def limited(pooled, threads):
        with controller.limit(limits=threads):
            run(pooled)

    return {
        (pooled, threads): lambda pooled=pooled, threads=threads: limited(pooled, threads)
        for pooled in (False, True)
        for threads in (1, None)
    }


def speed(n=1000, replicates=100, numpy_replicates=10):
    Y, model, key = simulate(0, n), jf.TensorMixed(A, B), jax.random.key(0)

    def resample():
        return jf.bootstrap(model, Y, replicates=replicates, key=key, progress=False)

    (fit, first_fit), (boot, first_bootstrap) = timed(lambda: model.fit(Y)), timed(resample)
    draws = [np.asarray(boot.weights(b), float) for b in range(numpy_replicates)]
    for pooled in (False, True):
        log_likelihood, _, steps = mixed_numpy.fit(Y, A, B, pooled=pooled)
        np.testing.assert_allclose(log_likelihood, fit.log_likelihood, rtol=1e-11)
        replicate = mixed_numpy.fit(Y, A, B, draws[0], pooled)[1]
        np.testing.assert_allclose(replicate, boot.estimates.coefficients[0].ravel(), atol=1e-7)

    baselines = numpy_contenders(lambda pooled: mixed_numpy.fit(Y, A, B, pooled=pooled))
    one = race({"jaxfold": lambda: model.fit(Y), **baselines}, rounds=7)
    baselines = numpy_contenders(lambda p: [mixed_numpy.fit(Y, A, B, w, p) for w in draws])
    many = race({"jaxfold": resample, **baselines}, rounds=3)
    many = {k: t / (replicates if k == "jaxfold" else numpy_replicates) for k, t in many.items()}

    ours = np.array([times["jaxfold"] for times in (one, many)])
    columns = {"": ["one fit", "one bootstrap replicate"], "jaxfold, ms": 1e3 * ours}
    for name, pooled in (("NumPy", False), ("pooled NumPy", True)):
        theirs = np.array([min(times[pooled, 1], times[pooled, None]) for times in (one, many)])
        columns |= {f"{name}, ms": 1e3 * theirs, f"{name} / jaxfold": theirs / ours}
    notes = [
        f"Steps: jaxfold {fit.n_iterations}, NumPy {steps}. First calls, with compilation: fit "
        f"{first_fit:.1f} s, {replicates} replicates {first_bootstrap:.1f} s.",
        gradient_cost(model, Y),
    ]
    print(
        jf.Table(f"{n} subjects of shape {SHAPE}, float64, JAX {jax.__version__}", columns, notes)
    )


def gradient_cost(model, Y):
    def loss(Y, weights):
        return sum(jnp.sum(x**2) for x in jax.tree.leaves(model.fit(Y, weights=weights).estimates))

    with jax.enable_x64(True):
        arguments = jnp.asarray(Y), jnp.ones(len(Y))
        value, gradient = jax.jit(loss), jax.jit(jax.grad(loss, (0, 1)))
        first = timed(lambda: gradient(*arguments))[1]
        times = race({"fit": lambda: value(*arguments), "grad": lambda: gradient(*arguments)}, 7)
    return (
        f"A gradient in the responses and the weights takes {times['grad'] / times['fit']:.1f} "
        f"times the fit; its first call {first:.1f} s."
    )


def main():
    parts = {"speed": speed, "accuracy": accuracy, "serology": serology}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    for name in chosen:
        parts[name]()
        print()


if __name__ == "__main__":
    main()
