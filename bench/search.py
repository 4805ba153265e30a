"""How often the default fit finds the best optimum that hundreds of separate starts can find."""

import argparse
import functools

import jax
import numpy as np
from sklearn import datasets
from tabulate import tabulate

import jaxfold as jf

STARTS = 400


def simulated(shape, n, seed):
    """True dims, signal, correlation and structure all vary, so the fitted dims are often wrong."""
    rng = np.random.default_rng(seed)
    X, y, _ = jf.simulate.folding(
        jax.random.key(seed),
        n,
        shape,
        [rng.integers(1, 3) for _ in shape],
        mean_signal=rng.choice([0, 0.3, 0.6, 1.5]),
        covariance_signal=rng.choice([0.3, 0.6, 1]),
        correlation=rng.choice([0.3, 0.6, 0.85]),
        envelope=rng.random() < 0.3,
        df=rng.choice([6, 1000]),
    )
    if seed % 3 == 0:  # Not separable, and with unequal variances
        p = X[0].size
        X = X.reshape(n, p) @ (np.eye(p) + rng.standard_normal((p, p)) / np.sqrt(4 * p))
        X = (X * np.exp(rng.standard_normal(p) / 3)).reshape(n, *shape)
    return X, y


def subsample(X, y, n, seed):
    rows = np.random.default_rng(seed).permutation(len(X))[:n]
    return X[rows], y[rows]


def families():
    pbc, wine = jf.datasets.load_pbc(), datasets.load_wine(return_X_y=True)
    X, y = datasets.load_breast_cancer(return_X_y=True)
    cancer = X.reshape(-1, 3, 10), y
    for shape, dims, n in [
        ((8,), (2,), 200),
        ((5, 6), (2, 2), 300),
        ((6, 4), (1, 2), 240),
        ((10, 10), (2, 2), 600),
        ((3, 4, 5), (1, 2, 2), 400),
    ]:
        yield f"simulated {shape}", {"dims": dims}, functools.partial(simulated, shape, n)
    yield "PBC", {"dims": (1, 1), "slices": 8}, functools.partial(subsample, pbc.X, pbc.y, 150)
    yield "PBC", {"dims": (2, 2), "slices": 4}, functools.partial(subsample, pbc.X, pbc.y, 150)
    yield "wine", {"dims": (3,)}, functools.partial(subsample, *wine, 150)
    yield "breast cancer", {"dims": (2, 2)}, functools.partial(subsample, *cancer, 300)


def best_of_many(model, X, y, seed):
    """Half the starts are random, and half are random sets of each mode's principal axes."""
    rng, starts = np.random.default_rng(seed), []
    for axis, d in enumerate(model.dims, start=1):
        fibres = np.moveaxis(X - X.mean(0), axis, 0).reshape(X.shape[axis], -1)
        axes, p = np.linalg.eigh(np.cov(fibres))[1], len(fibres)
        subsets = [axes[:, rng.permutation(p)[:d]] for _ in range(STARTS // 2)]
        random = rng.standard_normal((STARTS // 2, p, d)) / fibres.std(1)[:, None]
        starts.append(np.concatenate([subsets, random]))
    with jax.enable_x64(True):
        return np.nanmax(np.asarray(_from_each(model, X, y, tuple(starts))))


@jax.jit
def _from_each(model, X, y, starts):
    return jax.lax.map(lambda s: model.fit(X, y, init=s).log_likelihood, starts, batch_size=20)


def shortfalls(method, settings, make, seeds):
    for seed in seeds:
        X, y = make(seed)
        model = method(**settings, **({} if "slices" in settings else {"n_classes": y.max() + 1}))
        yield best_of_many(model, X, y, seed) - model.fit(X, y).log_likelihood


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=20, help="in each family")
    parser.add_argument("--seed", type=int, default=1000)
    arguments = parser.parse_args()
    seeds, rows = range(arguments.seed, arguments.seed + arguments.problems), []
    for name, settings, make in families():
        found = [
            sum(gap < 1e-3 for gap in shortfalls(method, settings, make, seeds))
            for method in (jf.FLAD, jf.FELAD)
        ]
        rows.append([name, settings["dims"], len(seeds), *found])
    rows.append(["all", "", *np.sum([row[2:] for row in rows], axis=0)])
    print(tabulate(rows, ["Data", "dims", "Problems", "FLAD best", "FELAD best"], "github"))


if __name__ == "__main__":
    main()
