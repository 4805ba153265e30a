"""FLAD as a careful user would write it: NumPy moments, a closed-form gradient and a solver."""

import functools

import numpy as np
import pymanopt
from scipy import optimize


def resample(X, y, slices, counts):
    rows = np.repeat(np.arange(len(X)), counts)
    X, y = X[rows], y[rows]
    if slices:
        y = np.searchsorted(np.quantile(y, np.arange(1, slices) / slices), y, side="right")
    return X, y


def chain_rule(gradient, bases):
    """From the gradient in the Kronecker product to the gradient in each basis."""
    modes = len(bases)
    gradient = gradient.reshape([b.shape[0] for b in bases] + [b.shape[1] for b in bases])
    parts = []
    for mode in range(modes):
        others = [x for m in range(modes) if m != mode for x in (bases[m], [m, modes + m])]
        parts.append(np.einsum(gradient, range(2 * modes), *others, [mode, modes + mode]))
    return parts


def covariance_criterion(X, y):
    """A function from bases to F and its gradients."""
    X, classes = X.reshape(len(X), -1), [np.flatnonzero(y == k) for k in np.unique(y)]
    shares = np.array([len(rows) / len(X) for rows in classes])
    matrices, means = np.empty((len(classes) + 1, X.shape[1], X.shape[1])), []
    for k, rows in enumerate(classes):
        block = X[rows]
        means.append(block.mean(0))
        block -= means[-1]
        matrices[k] = block.T @ block / len(rows)
    gaps = np.array(means) - shares @ means
    matrices[-1] = np.tensordot(shares, matrices[:-1], 1) + gaps.T * shares @ gaps
    weights = np.append(shares, -1)

    def criterion(bases):
        whole = functools.reduce(np.kron, bases)
        applied = matrices @ whole
        folded = whole.T @ applied
        gradient = 2 * np.tensordot(weights, applied @ np.linalg.inv(folded), 1)
        return weights @ np.linalg.slogdet(folded)[1], chain_rule(gradient, bases)

    return criterion


def scipy_minimum(criterion, start):
    edges = np.cumsum([basis.size for basis in start])[:-1]

    def flat_criterion(vector):
        parts = zip(np.split(vector, edges), start, strict=True)
        value, gradients = criterion([part.reshape(basis.shape) for part, basis in parts])
        return value, np.concatenate([gradient.ravel() for gradient in gradients])

    vector = np.concatenate([basis.ravel() for basis in start])
    options = {"gtol": 1e-6}
    return optimize.minimize(
        flat_criterion, vector, jac=True, method="L-BFGS-B", options=options
    ).fun


def pymanopt_minimum(criterion, start):
    """Conjugate gradients on one mode at a time, as the paper's supplement recommends."""
    optimizer = pymanopt.optimizers.ConjugateGradient(verbosity=0, min_gradient_norm=1e-6)

    def improve(bases, mode):
        manifold = pymanopt.manifolds.Grassmann(*bases[mode].shape)
        numpy = pymanopt.function.numpy(manifold)

        def at(point):
            return criterion([*bases[:mode], point, *bases[mode + 1 :]])

        cost, gradient = numpy(lambda x: at(x)[0]), numpy(lambda x: at(x)[1][mode])
        problem = pymanopt.Problem(manifold, cost, euclidean_gradient=gradient)
        result = optimizer.run(problem, initial_point=bases[mode])
        return result.point, result.cost

    bases, value, previous = list(start), criterion(start)[0], np.inf
    while previous - value > 1e-9:
        previous = value
        for mode in range(len(bases)):
            bases[mode], value = improve(bases, mode)
    return value
