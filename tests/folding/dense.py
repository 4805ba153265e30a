"""The paper's formulas with whole matrices, as answers that owe nothing to the library."""

import functools
import json
from pathlib import Path

import jax
import numpy as np
from scipy.stats import multivariate_normal

import jaxfold as jf

DATA = Path(__file__).parents[1] / "data"
REFERENCE = json.loads((DATA / "reference.json").read_text())
KEY = jax.random.key(0)


@functools.cache
def standard():
    """120 × 4 × 3 in three classes. Tests share its shape, and so its compiled code."""
    X, y, _ = jf.simulate.folding(jax.random.key(1), 120, (4, 3), (2, 1))
    X.flags.writeable = y.flags.writeable = False
    return X, y


def kron(bases):
    return functools.reduce(np.kron, bases)


def distance(bases, other):
    first, second = (
        np.linalg.qr(kron([np.asarray(b, float) for b in x])).Q for x in (bases, other)
    )
    return np.linalg.norm(first @ first.T - second @ second.T)


def random_bases(rng, shape, dims):
    return tuple(
        np.linalg.qr(rng.standard_normal(size)).Q for size in zip(shape, dims, strict=True)
    )


def covariance(rows):
    return np.atleast_2d(np.cov(rows.T, bias=True))


def summed_densities(X, y, bases, envelope):
    rows, gamma = X.reshape(len(X), -1), kron(bases)
    total, mean = covariance(rows), rows.mean(0)
    if envelope:
        outside = np.eye(len(gamma)) - gamma @ gamma.T
        lift, rest = gamma, outside @ total @ outside
    else:
        lift = total @ gamma @ np.linalg.inv(gamma.T @ total @ gamma)
        rest = total - lift @ gamma.T @ total
    return sum(
        multivariate_normal(
            mean + lift @ gamma.T @ (members.mean(0) - mean),
            rest + lift @ covariance(members @ gamma) @ lift.T,
        )
        .logpdf(members)
        .sum()
        for members in (rows[y == k] for k in np.unique(y))
    )


def quantile_slices(y, count):
    return np.searchsorted(np.quantile(y, np.arange(1, count) / count), y, side="right")


def assert_same_bases(found, expected, tolerance=1e-7):
    for first, second in zip(found, expected, strict=True):
        np.testing.assert_allclose(first, second, atol=tolerance, rtol=0)
