"""Data from known models, for studies and tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ._boundary.arrays import as_count
from ._boundary.resampling import as_key
from ._folding.inputs import check_dims
from ._responses.densities import tensor_mixed, tensor_normal

__all__ = [
    "FoldingData",
    "FoldingPopulation",
    "folding",
    "folding_population",
    "tensor_mixed",
    "tensor_normal",
]


class FoldingData(NamedTuple):
    """Samples, their class labels, and the true orthonormal bases."""

    X: np.ndarray
    y: np.ndarray
    bases: tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class FoldingPopulation:
    """Classes that follow the FLAD model. Made by `folding_population`."""

    roots: tuple[np.ndarray, ...]  # Of each mode's correlation matrix
    directions: tuple[np.ndarray, ...]  # The subspace, before those correlate the modes
    shifts: np.ndarray  # (classes, d) the class means inside it
    stretches: np.ndarray  # (classes, d, d) the roots of the class covariances inside it

    @property
    def bases(self) -> tuple[np.ndarray, ...]:
        """The true orthonormal bases."""
        pairs = zip(self.roots, self.directions, strict=True)
        return tuple(np.linalg.qr(np.linalg.solve(root, basis)).Q for root, basis in pairs)

    def sample(self, key: PRNGKeyArray, n: int, *, df: float | None = None) -> FoldingData:
        """`n` samples in classes of equal size: normal, or Student's t with `df` above 2."""
        if df is not None and not df > 2:
            raise ValueError(f"df must be above 2 for the covariance to exist, not {df}.")
        generator, n = _generator(key), as_count(n, "n")
        y = generator.permutation(np.arange(n) % len(self.shifts))
        X = generator.standard_normal((n, *(len(root) for root in self.roots)))
        if df is not None:
            X *= np.sqrt((df - 2) / generator.chisquare(df, (n, *[1] * len(self.roots))))
        folded = _multiply(X, self.directions)
        flat = folded.reshape(n, -1)
        moved = np.einsum("nab,nb->na", self.stretches[y], flat) + self.shifts[y]
        X += _multiply((moved - flat).reshape(folded.shape), [u.T for u in self.directions])
        return FoldingData(np.ascontiguousarray(_multiply(X, self.roots)), y, self.bases)


def folding_population(
    key: PRNGKeyArray,
    shape: Sequence[int],
    dims: Sequence[int],
    *,
    n_classes: int = 3,
    mean_signal: float = 1.0,
    covariance_signal: float = 1.0,
    correlation: float = 0.6,
    envelope: bool = False,
) -> FoldingPopulation:
    """Classes that differ only inside a random folding subspace.

    Args:
        key: Chooses the subspace and the class differences.
        shape: The shape of one sample.
        dims: The dimension of the subspace in each mode.
        n_classes: The number of classes.
        mean_signal: The root mean square of the class means in the subspace, in noise deviations.
        covariance_signal: The same for the logarithms of the class variances.
        correlation: Of neighbouring levels in each mode, which follows an AR(1) process.
        envelope: Make the subspace reduce the covariance, so that the FELAD model holds too.
    """
    check_dims(tuple(dims), tuple(shape))
    if not -1 < correlation < 1:
        raise ValueError(f"correlation must lie strictly between -1 and 1, not {correlation}.")
    generator, roots, directions = _generator(key), [], []
    for p, d in zip(shape, dims, strict=True):
        values, axes = np.linalg.eigh(correlation ** np.abs(np.subtract.outer(*[np.arange(p)] * 2)))
        roots.append(axes * np.sqrt(values) @ axes.T)
        anywhere = np.linalg.qr(generator.standard_normal((p, d))).Q
        directions.append(axes[:, generator.permutation(p)[:d]] if envelope else anywhere)

    def differences(*size: int) -> np.ndarray:
        values = generator.standard_normal((as_count(n_classes, "n_classes", 2), *size))
        return (values - values.mean(0)) / values.std(0)

    d = math.prod(dims)
    axes = np.linalg.qr(generator.standard_normal((n_classes, d, d))).Q
    stretches = axes * np.exp(covariance_signal * differences(1, d) / 2) @ axes.mT
    return FoldingPopulation(
        tuple(roots), tuple(directions), mean_signal * differences(d), stretches
    )


def folding(
    key: PRNGKeyArray,
    n: int,
    shape: Sequence[int],
    dims: Sequence[int],
    *,
    df: float | None = None,
    **settings: Any,
) -> FoldingData:
    """`n` samples from a new population. `settings` are those of `folding_population`."""
    population = folding_population(key, shape, dims, **settings)
    return population.sample(jax.random.fold_in(as_key(key), 1), n, df=df)


def _generator(key: PRNGKeyArray) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(as_key(key))))


def _multiply(X: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    for matrix in matrices:  # Each product moves its mode to the end, so they finish in order.
        X = np.tensordot(X, matrix, (1, 0))
    return X
