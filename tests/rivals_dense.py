"""The comparison criteria straight from their definitions, with p × p and n × n matrices."""

import functools

import numpy as np


def kron(bases):
    return functools.reduce(np.kron, bases)


def _power(matrix, exponent):
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values**exponent @ vectors.T


def envelope_loss(name, X, labels, bases, shrinkage=0.0, target=0.0):
    """tr C − tr[(Γ'SΓ)⁻¹ Γ' S^½ C S^½ Γ], with DR's kernel summed over every pair of classes."""
    rows = X.reshape(len(X), -1) - X.mean(0).ravel()
    groups = [rows[labels == k] for k in np.unique(labels)]
    shares = [len(group) / len(rows) for group in groups]
    means = [group.mean(0) for group in groups]
    spreads = [(1 - shrinkage) * np.cov(g.T, bias=True) + shrinkage * target for g in groups]
    total = sum(w * (s + np.outer(m, m)) for w, m, s in zip(shares, means, spreads, strict=True))
    white, identity = _power(total, -0.5), np.eye(len(total))
    classes = [
        (w, white @ m, white @ s @ white) for w, m, s in zip(shares, means, spreads, strict=True)
    ]
    terms = {
        "FoldedSIR": [(w, m[:, None]) for w, m, _ in classes],
        "FoldedSAVE": [(w, identity - s) for w, _, s in classes],
        "FoldedDR": [
            (w * v, 2 * identity - s - t - np.outer(m - u, m - u))
            for w, m, s in classes
            for v, u, t in classes
        ],
    }
    kernel = sum(w * term @ term.T for w, term in terms[name])
    span = np.linalg.qr(_power(total, 0.5) @ kron(bases)).Q
    return np.trace(kernel) - np.trace(span.T @ kernel @ span)


def _index(X, bases, standardize=True):
    index = X.reshape(len(X), -1) @ kron(bases)
    if not standardize:
        return index
    return index @ _power(np.atleast_2d(np.cov(index.T, bias=True)), -0.5)


def _distances(points):
    return np.linalg.norm(points[:, None] - points[None], axis=-1)


def _outcomes(y):
    return y[:, None] if y.dtype.kind == "f" else 1.0 * (y[:, None] == np.unique(y))


def dcov_loss(X, y, bases, standardize=True):
    """Minus Székely's V-statistic. Different labels are one apart."""
    apart = _distances(y[:, None]) if y.dtype.kind == "f" else 1.0 * (y[:, None] != y)
    a, b = (
        m - m.mean(0) - m.mean(1, keepdims=True) + m.mean()
        for m in (_distances(_index(X, bases, standardize)), apart)
    )
    return -np.mean(a * b)


def mave_loss(X, y, bases, bandwidth):
    """One ridged least-squares problem around each sample."""
    index, outcomes = _index(X, bases), _outcomes(y)
    d = index.shape[1]
    kernels = np.maximum(1 - _distances(index) ** 2 / ((d + 8) * bandwidth**2), 0) ** 3
    penalty = 0.1 * bandwidth * np.eye(d + 1)[1:]
    errors = []
    for anchor, kernel in zip(index, kernels, strict=True):
        roots = np.sqrt(kernel / kernel.sum())[:, None]
        design = np.vstack([roots * np.insert(index - anchor, 0, 1, axis=1), penalty])
        wanted = np.vstack([roots * outcomes, np.zeros((d, outcomes.shape[1]))])
        errors.append(np.sum((wanted - design @ np.linalg.lstsq(design, wanted)[0]) ** 2))
    return np.mean(errors)


def likelihood_loss(name, X, labels, bases):
    rows, gamma = X.reshape(len(X), -1), kron(bases)
    total = np.cov(rows.T, bias=True)

    def log_det(matrix):
        return np.linalg.slogdet(gamma.T @ matrix @ gamma)[1]

    within = sum(
        np.mean(labels == k) * log_det(np.cov(rows[labels == k].T, bias=True))
        for k in np.unique(labels)
    )
    return within + (-log_det(total) if name == "FLAD" else log_det(np.linalg.inv(total)))


def loss(model, X, y, bases):
    """Any model's criterion at orthonormal bases, without shrinkage."""
    name = type(model).__name__
    if name in ("FLAD", "FELAD"):
        return likelihood_loss(name, X, y, bases)
    if name == "FoldedDCOV":
        return dcov_loss(X, y, bases, model.standardize)
    if name == "FoldedMAVE":
        d = kron(bases).shape[1]
        ratio = min(5 * (d + 1) / len(X), 0.5) ** (2 / d)
        rule = max((4 / (d + 2) / len(X)) ** (1 / (d + 4)), np.sqrt(2 * ratio / (1 - ratio)))
        return mave_loss(X, y, bases, model.bandwidth or rule)
    return envelope_loss(name, X, y, bases)
