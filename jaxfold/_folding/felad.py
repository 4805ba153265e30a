"""The envelope form of FLAD: F = Σ π_k log|Γ'S_kΓ| + log|Γ'S_X⁻¹Γ| − 2 log|Γ'Γ|."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._algebra.definite import diagonal, log_det, padded
from .._algebra.tensor import contract, einsum, kron, matmul, reciprocal
from .._manifold.criterion import Coordinates, Criterion, Scalar
from .._manifold.search import Frames
from .._types import Matrices
from .forms import Scatter, Total
from .frames import eigenvectors, kernel_frames, mode_moments
from .likelihood import LikelihoodModel
from .statistics import Statistics
from .target import whitened


def felad_value(scatter: Scatter, total: Total, bases: Matrices) -> Scalar:
    gram = kron([contract("pa,pb->ab", basis, basis) for basis in bases])[None]
    extra = padded(jnp.concatenate([total.fold_inverse(bases), gram]), diagonal(gram) == 0)
    weights = jnp.append(scatter.weights[:-1], jnp.array([1, -2], gram.dtype))
    return jnp.sum(weights * log_det(jnp.concatenate([scatter(bases)[:-1], extra])))


class _FELADCriterion(Criterion):
    """In each mode's principal axes. Whitening would square the condition number of S_X⁻¹."""

    scatter: Scatter
    total: Total
    variances: tuple[Float[Array, " _p"], ...]  # Along those axes

    def evaluate(self, point: Matrices) -> tuple[Scalar, Matrices]:
        value = felad_value(self.scatter, self.total, self.coordinates.bases(point))
        return value, tuple(map(_curvature, self.variances, point))


def _curvature(variances: Float[Array, " p"], basis: Float[Array, "p d"]) -> Float[Array, "p d"]:
    """Turning a column of variance b towards an axis of variance a costs about a / b + b / a."""
    both = jnp.stack([variances, 1 / variances])[..., None]
    ratios = both * reciprocal(jnp.sum(both * basis[None] ** 2, axis=1, keepdims=True))
    return 2 * jnp.maximum(ratios.sum(0) - _SHIFT, 2 - _SHIFT)


_SHIFT = 1.5


class FELAD(LikelihoodModel):
    """Folded envelope likelihood-acquired directions (Wang, Zhang and Li, 2022).

    FLAD with bases that also reduce the covariance, which is more efficient where that holds. The
    answer depends on the units of the levels. See `FoldingModel` for the settings.
    """

    default_starts: ClassVar[int] = 24
    start_pool: ClassVar[int] = 16
    needs_total: ClassVar[bool] = True

    def criterion(self, statistics: Statistics) -> Criterion:
        target = jax.lax.stop_gradient(statistics.target)
        axes = tuple(eigenvectors(factor[None])[0] for factor in target.factors)
        variances = jax.tree.map(lambda v, t: jnp.sum(v * matmul(t, v), 0), axes, target.filled)
        to_data = jax.tree.map(matmul, target.support.projectors, axes)
        coordinates = Coordinates(to_data, tuple(matrix.T for matrix in to_data))
        return _FELADCriterion(coordinates, statistics.scatter(), statistics.total(), variances)

    def frames(self, statistics: Statistics, criterion: Criterion) -> Frames:
        """Local optima lie near sets of principal axes, and near FLAD's directions."""
        frames, shares = [], statistics.form.shares
        kernels, whiteners = kernel_frames(statistics), whitened(statistics.target).to_data
        for mode, from_data in enumerate(criterion.coordinates.from_data):
            within, between = mode_moments(statistics, mode)
            pooled = contract("k,kpq->pq", shares, within)
            axes = eigenvectors(jnp.stack([pooled + between, pooled]))
            variances = einsum(
                "fpa,kpq,fqa->fka", axes, jnp.concatenate([within, (pooled + between)[None]]), axes
            )
            floor = 1e-3 * jnp.sum(
                axes * matmul(statistics.target.filled[mode][None], axes), 1, keepdims=True
            )
            signal = jnp.sum(
                jnp.append(shares, -1)[None, :, None] * jnp.log(variances + floor), axis=1
            )
            axes = jnp.take_along_axis(axes, jnp.argsort(signal, axis=1)[:, None], axis=2)
            directions = matmul(whiteners[mode][None], kernels[mode])
            directions /= jnp.linalg.norm(directions, axis=1, keepdims=True) + 1e-30
            frames.append(matmul(from_data[None], jnp.concatenate([axes, directions])))
        return tuple(frames)

    def covariance_parameters(self, p: Array, d: Array, n_classes: Array) -> Array:
        return ((p - d) * (p - d + 1) + n_classes * d * (d + 1)) // 2
