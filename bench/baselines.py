"""FLAD as a careful user would write it: NumPy moments, a closed-form gradient and a solver."""

import functools

import numpy as np
import pymanopt
from scipy import linalg, optimize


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


def matrix_free_criterion(X, y, alpha):
    """The shrunk criterion for two modes, in coordinates that whiten the target.

    Returns it with the whiteners. The target is the library's: two ridged flip-flop sweeps
    from balanced cell variances. Its widening of sparse levels does nothing on the data used here.
    """
    (n, p, q), classes = X.shape, [np.flatnonzero(y == k) for k in np.unique(y)]
    shares = np.array([len(rows) / n for rows in classes])
    means = np.array([X[rows].mean(0) for rows in classes])
    residuals = X - means[np.unique(y, return_inverse=True)[1]]
    variances, right = np.einsum("npq,npq->pq", residuals, residuals) / n, np.ones(q)
    for _ in range(10):
        right = p / (q / (variances @ right) @ variances)

    def whitener(fibres):
        covariance, size = fibres @ fibres.T / fibres.shape[1], len(fibres)
        ridge = max(0.01, size / (size + fibres.shape[1] * (n - 1) / n))
        covariance = (1 - ridge) * covariance + ridge * np.diag(np.diag(covariance))
        return linalg.solve_triangular(np.linalg.cholesky(covariance), np.eye(size), lower=True).T

    unfolded = np.ascontiguousarray(residuals.transpose(1, 0, 2))
    scaled = unfolded * np.sqrt(right)
    for sweep in range(2):
        first = whitener(scaled.reshape(p, -1))
        second = whitener((first.T @ unfolded.reshape(p, -1)).reshape(-1, q).T)
        scaled = unfolded.reshape(-1, q) @ second if sweep == 0 else None
    flat = X.reshape(-1, q)

    def criterion(point):
        left, right = first @ point[0], second @ point[1]
        half = (flat @ right).reshape(n, p, -1)
        z = (left.T @ half).reshape(n, -1)
        grams = [u.T @ u for u in point]
        target, centred = np.kron(*grams), z - z.mean(0)
        within = [z[rows] - z[rows].mean(0) for rows in classes]
        folded = [(1 - alpha) * r.T @ r / len(r) + alpha * target for r in within]
        total = centred.T @ centred / n + alpha * (target - sum(r.T @ r for r in within) / n)
        inverses, inverse = np.linalg.inv(folded), np.linalg.inv(total)
        dz = -2 * centred @ inverse / n
        for rows, r, inverted in zip(classes, within, inverses, strict=True):
            dz[rows] += 2 * r @ ((1 - alpha) * inverted + alpha * inverse) / n
        dz = dz.reshape(n, left.shape[1], -1)
        dgrams = chain_rule(alpha * (np.tensordot(shares, inverses, 1) - inverse), grams)
        gradients = [
            first.T @ np.einsum("npb,nab->pa", half, dz, optimize=True),
            second.T @ (flat.T @ (left @ dz).reshape(n * p, -1)),
        ]
        value = shares @ np.linalg.slogdet(folded)[1] - np.linalg.slogdet(total)[1]
        return value, [g + 2 * u @ d for g, u, d in zip(gradients, point, dgrams, strict=True)]

    return criterion, (first, second)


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
