"""Folded minimum average variance estimation: the error of local-linear fits on the index.

    Σ_j w_j min_{a, b} [ Σ_i K_ij (y_i − a − b'z_i)² + λ‖b‖² ]

z is the folded predictor with unit covariance, and K_·j are triweights around z_j that sum
to one. They follow the index at every step, so the criterion is one smooth function of the spans.
Shrinkage α treats z as noisy: it adds α to the kernel's variance and to λ.
"""

import math
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._algebra.tensor import matmul
from ..._boundary.arrays import is_traced
from ..._manifold.criterion import Criterion, Scalar
from ..._manifold.curvature import Curvature, by_mode
from ..._types import Matrices, Number
from ..moments import Sample
from ..row_form import fold_rows
from ..statistics import Statistics
from ..target import whitened
from .smoothing import local_linear_error, radius_of
from .unsliced import NoisyCovariance, UnslicedModel, outcomes, sample_of, shares_of, standardised

_RIDGE = 0.01  # λ, as a share of the kernel's variance
_NEIGHBOURS_PER_COEFFICIENT = 5
_CURVATURE_FLOOR = 0.02


def reference_bandwidth(n: Scalar, d: Scalar) -> Scalar:
    """Silverman's normal reference rule, widened where local fits would have too few rows."""
    rule = (4 / ((d + 2) * n)) ** (1 / (d + 4))
    # Two normal samples have a mean Gaussian kernel of (h² / (h² + 2))^(d / 2).
    ratio = jnp.minimum(_NEIGHBOURS_PER_COEFFICIENT * (d + 1) / n, 0.5) ** (2 / d)
    return jnp.maximum(rule, jnp.sqrt(2 * ratio / (1 - ratio)))


class _MAVECriterion(Criterion):
    """The error as a share of the response's variance."""

    rows: Float[Array, "n p"]
    outcomes: Float[Array, "outcomes n"]  # With a total variance of one
    shares: Float[Array, " n"]
    variance: Scalar  # Before that scaling
    size: Scalar  # The n that sets the bandwidth
    covariance: NoisyCovariance
    bandwidth: Scalar | None

    def evaluate(self, point: Matrices) -> tuple[Scalar, Curvature]:
        bases = self.coordinates.bases(point)
        index = standardised(fold_rows(self.rows, bases), self.covariance.fold(bases))
        d = jnp.asarray(math.prod(jnp.any(b != 0, axis=0).sum(dtype=index.dtype) for b in point))
        bandwidth = reference_bandwidth(self.size, d) if self.bandwidth is None else self.bandwidth
        noise = self.covariance.intensity
        radius = radius_of(jnp.sqrt(bandwidth**2 + noise), d)
        ridge = (_RIDGE * bandwidth**2 + noise) / radius**2
        value = local_linear_error(index / radius, self.outcomes, self.shares, ridge)
        curvature = (jnp.abs(1 - value) + _CURVATURE_FLOOR) / len(index)
        return value, by_mode(curvature * jnp.eye(len(index), dtype=index.dtype), point)


def _as_bandwidth(bandwidth: Any) -> Any:
    if bandwidth is None or is_traced(bandwidth):
        return bandwidth
    value = np.asarray(bandwidth)
    if value.ndim or value.dtype.kind not in "iuf" or not 0 < value < np.inf:
        raise ValueError(f"bandwidth must be None or a positive number, not {bandwidth!r}.")
    return float(value)


class FoldedMAVE(UnslicedModel):
    """Folded minimum average variance estimation (Xia et al., 2002; Xue and Yin, 2014).

    Finds the bases whose folded predictor best gives the mean of the unsliced response, by
    local-linear regression, starting from folded OPG. Its time grows with n².

    A floating `y` is numeric, and so are integers with more than 10 distinct values. Anything else
    holds class labels. `slices` or `n_classes` overrides that. See `FoldingModel` for the rest.

    Args:
        bandwidth: The kernel's standard deviation, in those of the folded predictor. `None`
            takes the normal reference rule for the sample size and the dims.
    """

    _: KW_ONLY
    bandwidth: Number | None = eqx.field(default=None, converter=_as_bandwidth)

    def criterion(self, statistics: Statistics) -> Criterion:
        return self._criterion_on(sample_of(statistics), statistics)

    def sketch(self, statistics: Statistics, criterion: Criterion) -> Criterion | None:
        sample = self.thinned(sample_of(statistics))
        return None if sample is statistics.sample else self._criterion_on(sample, statistics)

    def objective(self, criterion: _MAVECriterion, point: Matrices, value: Scalar) -> Scalar:
        return criterion.variance * value

    def _criterion_on(self, sample: Sample, statistics: Statistics) -> Criterion:
        centred, shares, dtype = outcomes(sample), shares_of(sample), sample.rows.dtype
        variance = matmul(shares, jnp.sum(centred**2, axis=0))
        return _MAVECriterion(
            coordinates=whitened(statistics.target),
            rows=sample.rows,
            outcomes=centred / jnp.sqrt(variance),
            shares=shares,
            variance=variance,
            size=sample.weights.sum(),
            covariance=NoisyCovariance.of(statistics),
            bandwidth=None if self.bandwidth is None else jnp.asarray(self.bandwidth, dtype),
        )
