"""The baseline: TensorMixed's accelerated EM in NumPy, for three modes, shared designs, full noise.

The start, the steps and the stopping rule are the library's. `pooled=False` works on the subjects'
tensors. `pooled=True` also borrows the library's shortcut of forming their scatter matrix once.
"""

from functools import reduce

import numpy as np
from scipy.linalg import cho_factor, cho_solve


def kron(matrices):
    return reduce(np.kron, matrices)


def partial_trace(matrix, shape, mode, metrics):
    """Contract every mode but one of a matrix over cells with that mode's metric."""
    order = [mode, *(m for m in range(len(shape)) if m != mode)]
    blocks = matrix.reshape(shape * 2).transpose(order + [len(shape) + m for m in order])
    size, rest = shape[mode], len(matrix) // shape[mode]
    metric = kron([metrics[m] for m in order[1:]])
    return np.einsum("ajbk,jk->ab", blocks.reshape(size, rest, size, rest), metric)


class Rows:
    """Products with Σ e e', from the rows. Each is one or two large BLAS calls."""

    def __init__(self, rows, shape):
        self.rows, self.first = rows, shape[0]
        by_level = rows.reshape(len(rows), shape[0], -1).transpose(1, 0, 2)
        self.by_level = np.ascontiguousarray(by_level)

    def times(self, matrix):
        return ((self.rows @ matrix).T @ self.rows).T

    def first_mode(self, later_precision):
        white = self.by_level.reshape(-1, len(later_precision)) @ np.linalg.cholesky(
            later_precision
        )
        white = white.reshape(self.first, -1)
        return white @ white.T

    def later_modes(self, first_precision):
        white = np.linalg.cholesky(first_precision).T @ self.by_level.reshape(self.first, -1)
        white = white.reshape(-1, self.by_level.shape[2])
        return white.T @ white


class Pooled:
    """The same products, from the scatter matrix."""

    def __init__(self, rows, shape):
        self.scatter, self.first = rows.T @ rows, shape[0]
        self.later = len(self.scatter) // shape[0]
        blocks = self.scatter.reshape(self.first, self.later, self.first, self.later)
        self.paired = blocks.transpose(0, 2, 1, 3).reshape(self.first**2, -1)

    def times(self, matrix):
        return self.scatter @ matrix

    def first_mode(self, later_precision):
        return (self.paired @ later_precision.ravel()).reshape(self.first, -1)

    def later_modes(self, first_precision):
        return (first_precision.ravel() @ self.paired).reshape(self.later, -1)


class Em:
    def __init__(self, Y, fixed, random, weights, pooled):
        self.shape, self.core = Y.shape[1:], tuple(b.shape[1] for b in random)
        self.fixed, self.random, self.design = fixed, random, kron(fixed)
        used = weights > 0
        rows, weights = Y.reshape(len(Y), -1)[used], weights[used]
        self.n = weights.sum()
        self.average = weights @ rows / self.n
        rows -= self.average
        rows *= np.sqrt(weights)[:, None]
        misfit = self.average - self.design @ (self.average @ self.design)
        self.variance = np.vdot(rows, rows) / (self.n * rows.shape[1]) + np.mean(misfit**2)
        self.data = (Pooled if pooled else Rows)(rows, self.shape)

    def start(self):
        scale = np.sqrt(self.variance)
        whiteners, roots = [np.eye(p) for p in self.shape], [np.eye(q) for q in self.core]
        return [whiteners[0] / scale, *whiteners[1:], roots[0] * scale, *roots[1:]]

    def step(self, point):
        """The next point, the deviance at this one, and the matrices that scale a change."""
        n, shape, core = self.n, self.shape, self.core
        whiteners, roots = list(point[:3]), list(point[3:])
        precisions = [w @ w.T for w in whiteners]
        scorers = [p @ b for p, b in zip(precisions, self.random, strict=True)]
        grams = [b.T @ s for b, s in zip(self.random, scorers, strict=True)]
        scorer, root = kron(scorers), kron(roots)
        system = np.eye(len(root)) + root.T @ kron(grams) @ root
        uncertainty = np.linalg.inv(system)
        to_effects = root @ uncertainty

        weighed = [p @ a for p, a in zip(precisions, self.fixed, strict=True)]
        overlap = self.design.T @ scorer
        information = kron([a.T @ w for a, w in zip(self.fixed, weighed, strict=True)])
        information -= overlap @ to_effects @ root.T @ overlap.T
        score = self._multiply(self.average, weighed)[0]
        score -= overlap @ (to_effects @ (root.T @ (self.average @ scorer)))
        self.coefficients = cho_solve(cho_factor(information), score)
        misfit = np.sqrt(n) * (self.average - self.design @ self.coefficients)

        cross = self.data.times(scorer) + np.outer(misfit, misfit @ scorer)
        scores_effects = scorer.T @ cross @ to_effects
        effects = to_effects.T @ scores_effects + n * uncertainty
        first = self.data.first_mode(kron(precisions[1:]))
        deviance = np.vdot(first, precisions[0]) + np.sum(self._multiply(misfit, whiteners) ** 2)
        deviance += n * np.linalg.slogdet(system)[1] - np.vdot(root, scores_effects)
        deviance -= 2 * n * len(misfit) * sum(np.log(abs(np.diag(w))).mean() for w in whiteners)

        for m in range(3):
            metrics = [c.T @ g @ c for c, g in zip(roots, grams, strict=True)]
            left = np.linalg.solve(grams[m], partial_trace(scores_effects, core, m, roots))
            roots[m] = np.linalg.solve(partial_trace(effects, core, m, metrics), left.T).T
        loading = kron([b @ c for b, c in zip(self.random, roots, strict=True)])
        inverses = [np.eye(q) for q in core]
        for m in range(3):
            covariance = partial_trace(effects, core, m, inverses) * core[m] / (n * len(root))
            inverses[m] = np.linalg.inv(covariance)
            roots[m] = roots[m] @ np.linalg.cholesky(covariance)

        # The noise scatter is Σ e e' plus the symmetric part of left' right.
        left = np.vstack([misfit, (loading @ effects - 2 * cross @ to_effects).T])
        right = np.vstack([misfit, loading.T])
        later = None
        for m in range(3):
            if m == 1:
                later = self.data.later_modes(precisions[0])
            scatter = first if m == 0 else partial_trace(later, shape[1:], m - 1, precisions[1:])
            others = [np.eye(shape[m]) if j == m else p for j, p in enumerate(precisions)]
            extra = np.tensordot(
                left.reshape(-1, *shape),
                self._multiply(right, others).reshape(-1, *shape),
                [[a for a in range(4) if a != m + 1]] * 2,
            )
            covariance = (scatter + (extra + extra.T) / 2) * shape[m] / (n * len(misfit))
            whiteners[m] = np.linalg.inv(np.linalg.cholesky(covariance)).T
            precisions[m] = whiteners[m] @ whiteners[m].T

        for m in (1, 2):
            size = np.sqrt(np.trace(np.linalg.inv(precisions[m])) / shape[m])
            whiteners[0], whiteners[m] = whiteners[0] / size, whiteners[m] * size
            size = np.sqrt(np.sum(roots[m] ** 2) / core[m])
            roots[0], roots[m] = roots[0] * size, roots[m] / size
        return whiteners + roots, deviance, [np.linalg.inv(x) for x in whiteners + roots]

    def _multiply(self, rows, matrices):
        product = matrices[0].T @ rows.reshape(-1, self.shape[0], np.prod(self.shape[1:]))
        return (product @ kron(matrices[1:])).reshape(len(product), -1)


def fit(Y, fixed, random, weights=None, pooled=False, tolerance=1e-9):
    """The log-likelihood, the coefficients and the number of steps. The designs are orthonormal."""
    em = Em(Y, fixed, random, np.ones(len(Y)) if weights is None else weights, pooled)
    point, reach, fallback, target, cycle = em.start(), 1.0, None, np.inf, []
    for steps in range(1, 2001):  # noqa: B007
        image, deviance, metric = em.step(point)
        cycle.append([after - before for after, before in zip(image, point, strict=True)])
        scaled = [
            np.concatenate([(s @ d).ravel() for s, d in zip(metric, c, strict=True)])
            for c in cycle[-2:]
        ]
        if np.abs(scaled[-1]).max() < tolerance:
            break
        if len(cycle) < (2 if fallback is None else 3):
            point = image
        elif deviance > target + 1e-15 * abs(target):
            point, fallback, target, reach, cycle = fallback, None, np.inf, max(1, reach / 16), []
        else:
            v, b = scaled[0], scaled[1] - scaled[0]
            usual, cautious = np.sqrt(v @ v / (b @ b)), -(v @ b) / (b @ b)
            length = np.clip(usual if abs(cautious) > 0.8 * usual else cautious, 1, reach)
            reach *= 4 if length == reach else 1
            point = [
                x + (2 * length - 1) * first + length**2 * (second - first)
                for x, first, second in zip(point, *cycle[-2:], strict=True)
            ]
            fallback, target, cycle = image, deviance, []
    return -(deviance + em.n * Y[0].size * np.log(2 * np.pi)) / 2, em.coefficients, steps
