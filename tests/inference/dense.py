"""Independent answers, from dense NumPy formulas."""

import functools

import numpy as np


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


def aligned(basis, reference):
    left, _, right = np.linalg.svd(basis.T @ reference)
    return basis @ left @ right


def covariance(rows):
    return np.atleast_2d(np.cov(rows.T, bias=True))


def flad_objective(X, y, bases=None):
    """Without bases, that of the full model."""
    rows = X.reshape(len(X), -1)
    rows = rows if bases is None else rows @ functools.reduce(np.kron, bases)
    within = sum(
        np.mean(y == k) * np.linalg.slogdet(covariance(rows[y == k]))[1] for k in np.unique(y)
    )
    return within - np.linalg.slogdet(covariance(rows))[1]


def frequencies(n, seed=0):
    """Weights of 0, 1 and 2 that sum to n, so that repeated rows keep the shape."""
    return np.random.default_rng(seed).permutation(np.resize([0, 1, 2], n))
