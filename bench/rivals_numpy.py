"""The five comparison criteria in NumPy, with closed-form gradients, minimised by SciPy.

They are for matrix samples and dims (1, 1). Each gets the same help as the library: rows drawn
more than once are kept once with a weight, and the modes are whitened where that helps.
"""

import numpy as np
from scipy.optimize import minimize

SLICES = 8


def refit(name, X, y, counts, start, whiteners):
    """One replicate from `start`. Returns the bases, and the criterion as a function of bases."""
    kept = counts > 0
    rows, shares = X[kept].reshape(kept.sum(), -1), counts[kept] / counts.sum()
    rows = rows - shares @ rows
    criterion = CRITERIA[name](rows, y[kept], counts[kept])
    left, right = whiteners

    def value_and_gradient(point):
        a, b = left @ point[: len(left)], right @ point[len(left) :]
        value, gradient = criterion(np.outer(a, b).ravel())
        gradient = gradient.reshape(len(a), len(b))
        return value, np.concatenate([left.T @ (gradient @ b), right.T @ (a @ gradient)])

    parts = [np.linalg.solve(w, basis[:, 0]) for w, basis in zip(whiteners, start, strict=True)]
    point = np.concatenate([part / np.linalg.norm(part) for part in parts])
    point = minimize(
        value_and_gradient, point, jac=True, method="L-BFGS-B", options={"gtol": 1e-6}
    ).x
    bases = left @ point[: len(left)], right @ point[len(left) :]
    return bases, lambda bases: criterion(np.outer(*bases).ravel())[0]


def mode_whiteners(X):
    centred = X - X.mean(0)
    left = np.linalg.inv(np.linalg.cholesky(np.einsum("nij,nkj->ik", centred, centred))).T
    centred = left.T @ centred
    return left, np.linalg.inv(np.linalg.cholesky(np.einsum("nij,nik->jk", centred, centred))).T


def _members(y, counts):
    """Each slice's share of the sample, and each row's share of its slice."""
    cuts = np.quantile(np.repeat(y, counts), np.arange(1, SLICES) / SLICES)
    members = (np.searchsorted(cuts, y, side="right") == np.arange(SLICES)[:, None]) * counts
    sizes = members.sum(1)
    return sizes[sizes > 0] / counts.sum(), members[sizes > 0] / sizes[sizes > 0, None]


def _total(rows, counts):
    return rows.T * (counts / counts.sum()) @ rows


def _ratio(kernel, total):
    def criterion(direction):
        above, below = kernel @ direction, total @ direction
        variance = direction @ below
        ratio = direction @ above / variance
        return -ratio, -2 * (above - ratio * below) / variance

    return criterion


def sir(rows, y, counts):
    shares, members = _members(y, counts)
    means = members @ rows
    return _ratio(means.T * shares @ means, _total(rows, counts))


def save(rows, y, counts):
    (shares, members), total = _members(y, counts), _total(rows, counts)
    means = members @ rows
    gaps = rows.T * members[:, None] @ rows - means[:, :, None] * means[:, None] - total
    return _ratio(np.tensordot(shares, gaps @ np.linalg.inv(total) @ gaps, 1), total)


def dr(rows, y, counts):
    (shares, members), total = _members(y, counts), _total(rows, counts)
    means, precision = members @ rows, np.linalg.inv(total)
    gaps, between = rows.T * members[:, None] @ rows - total, means.T * shares @ means
    kernel = np.tensordot(shares, gaps @ precision @ gaps, 1) + between @ precision @ between
    return _ratio(2 * (kernel + np.sum(precision * between) * between), total)


def _on_index(rows, counts, function):
    """A criterion from the value and gradient of a function of the standardised index."""
    total = _total(rows, counts)

    def criterion(direction):
        pull = total @ direction
        deviation = np.sqrt(direction @ pull)
        index = rows @ direction / deviation
        value, gradient = function(index)
        return value, (gradient @ rows - (gradient @ index) * pull / deviation) / deviation

    return criterion


def dcov(rows, y, counts):
    shares, distances = counts / counts.sum(), np.abs(y[:, None] - y)
    means = distances @ shares
    unit = shares @ means
    centred = (distances - means - means[:, None] + unit) * np.outer(shares, shares / unit)

    def function(index):
        gradient = -2 * np.einsum("ij,ij->i", centred, np.sign(index[:, None] - index))
        return gradient @ index, gradient

    return _on_index(rows, counts, function)


def mave(rows, y, counts):
    shares = counts / counts.sum()
    y = y - shares @ y
    y = y / np.sqrt(shares @ y**2)
    radius, ridge = 3 * (4 / (3 * counts.sum())) ** 0.2, 0.01 / 9

    def function(index):
        z = index / radius
        gaps = z[:, None] - z
        closeness = np.maximum(1 - gaps * gaps, 0)
        squared = closeness * closeness
        kernel = squared * closeness
        features = np.stack([np.ones_like(z), z, y, z * z, z * y, y * y]) * shares
        sums = features @ kernel
        _, mz, my, mzz, mzy, myy = sums / sums[0]
        slope = (mzy - mz * my) / (mzz - mz**2 + ridge)
        level, penalty = my - slope * mz, ridge * slope**2
        errors = myy - my**2 - slope * (mzy - mz * my)
        # The derivatives of the value in `sums`, with each local fit held at its optimum.
        pulls = [level**2 + penalty - errors, 2 * level * slope, -2 * level, slope**2, -2 * slope]
        pulls = np.stack([*pulls, np.ones_like(z)]) * (shares / sums[0])
        direct = pulls @ kernel
        through = (features.T @ pulls) * squared * gaps
        gradient = shares * (direct[1] + 2 * z * direct[3] + y * direct[4])
        gradient -= 6 * (through.sum(1) - through.sum(0))
        return shares @ errors, gradient / radius

    return _on_index(rows, counts, function)


CRITERIA = {"SIR": sir, "SAVE": save, "DR": dr, "DCOV": dcov, "MAVE": mave}
