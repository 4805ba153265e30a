"""The row form: projects the rows at each evaluation, and never builds a p × p matrix."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._algebra.blocks import sum_in_blocks
from .._algebra.definite import symmetric, symmetric_form
from .._algebra.lanes import lane_by_lane
from .._algebra.tensor import contract, einsum, kron, matmul, mode_gram, multiply_modes, stored
from .._types import Matrices
from .class_sums import folded_moments
from .forms import Form, Pencil, Scalar, Scatter, Shrinkage, Span, Spread, Target, Total

_PASS_COST = 75  # Of one entry of an intermediate array, in multiplications of a matrix product
_BLOCK_CELLS = 2**16  # Rows are whitened in blocks that stay in cache.


def fold_rows(rows: Float[Array, "n p"], bases: Matrices) -> Float[Array, "d n"]:
    """Γ' vec X for each row. Samples come last, where later sums over them vectorise.

    The trailing modes go in one large product with the rows, which a batch of bases shares. Taking
    fewer modes there saves multiplications, but leaves a larger array to fold further.
    """

    def cost(split: int) -> float:
        kept = math.prod(basis.shape[1] for basis in bases[split:])
        left_over = math.prod(basis.shape[0] for basis in bases[:split]) if split else 0
        return kept * (rows.shape[1] + _PASS_COST * left_over)

    split, transposed = min(range(len(bases)), key=cost), [basis.T for basis in bases]
    trailing = kron(transposed[split:])
    fibres = rows.reshape(-1, trailing.shape[1])
    if split == 0:
        return matmul(trailing, fibres.T)
    half = stored(matmul(fibres, trailing.T).T).reshape(len(trailing), len(rows), -1)
    return einsum("ap,bnp->abn", kron(transposed[:split]), half).reshape(-1, len(rows))


class ClassRows(Form):
    rows: Float[Array, "n p"]  # Less `centre`; shared by all the replicates of a batch
    labels: Int[Array, " n"]
    members: Float[Array, "classes n"]  # Each row's share of its class
    is_replicate: bool = eqx.field(static=True)

    def spread(self, weights: Float[Array, " classes"], between: Scalar | float) -> Spread:
        # Residuals sum to zero in each class, so adding back part of δ_k adds no cross term.
        anchors = self.offsets - between**0.5 * self.deviations
        rows, anchors = (part.reshape(-1, *self.shape) for part in (self.rows, anchors))
        weights = matmul(weights, self.members)
        return _RowSpread(rows, anchors, self.labels, weights, self.is_replicate)

    def scatter(self, shrinkage: Shrinkage | None) -> Scatter:
        return _RowScatter(jnp.append(self.shares, -1), self.rows, self.members, shrinkage)

    def total(self, shrinkage: Shrinkage | None, target: Target | None) -> Total:
        """By Woodbury's identity on S_X = αT + X'ΩX. Without shrinkage S_X is singular: NaN."""
        assert shrinkage is not None, "the row form has no total covariance without shrinkage"
        alpha, target = shrinkage.intensity, shrinkage.target
        (n, p), (omega, _, core) = self.rows.shape, self._woodbury(shrinkage)
        rank = target.support.ranks.prod().astype(alpha.dtype)
        log_det = jnp.linalg.slogdet(core)[1] + (rank - n) * jnp.log(alpha) - target.null_log_det
        for whitener in target.whiteners:
            log_det -= 2 * (p // len(whitener)) * jnp.log(jnp.diagonal(whitener)).sum()
        log_det += jnp.where(alpha > 0, 0, jnp.nan)
        return _RowTotal(log_det, self.rows, jnp.linalg.solve(core, omega), shrinkage)

    def span(self, shrinkage: Shrinkage | None, target: Target) -> Span:
        assert shrinkage is not None, "the row form has no total covariance without shrinkage"
        members, alpha = self.members, shrinkage.intensity
        _, gram, core = self._woodbury(shrinkage)
        covariances = jax.vmap(jnp.diag)(members) - members[:, :, None] * members[:, None]
        precision = jnp.linalg.solve(core.T, gram) * jnp.where(alpha > 0, 1, jnp.nan)
        deviations = members - matmul(self.shares, members)[None]
        return Span(deviations, (1 - alpha) * covariances, symmetric(precision))

    def pencil(self, kernel: Float[Array, "n n"], shrinkage: Shrinkage | None) -> Pencil:
        return _RowPencil(kernel, self.rows, self.scatter(shrinkage))

    def _woodbury(self, shrinkage: Shrinkage) -> tuple[Float[Array, "n n"], ...]:
        """Ω, G = X T⁻¹ X' and αI + ΩG."""
        alpha, whiteners = shrinkage.intensity, shrinkage.target.whiteners
        (n, p), overall = self.rows.shape, matmul(self.shares, self.members)
        means = matmul(self.members.T * self.shares[None], self.members)
        omega = (1 - alpha) * (jnp.diag(overall) - means) + means - jnp.outer(overall, overall)
        whitened = multiply_modes(self.rows.reshape(n, *self.shape), whiteners).reshape(n, p)
        gram = matmul(whitened, whitened.T)
        return omega, gram, alpha * jnp.eye(n, dtype=alpha.dtype) + matmul(omega, gram)

    def nonsingular(self, target: Target) -> Bool[Array, " classes+1"]:
        return jnp.zeros(len(self.counts) + 1, bool)  # Fits use this form only where n ≤ p.


class _RowSpread(Spread):
    rows: Float[Array, " n *shape"]
    anchors: Float[Array, " classes *shape"]  # What each class's residuals are taken from
    labels: Int[Array, " n"]
    weights: Float[Array, " n"]
    is_replicate: bool = eqx.field(static=True)

    def cell_variances(self) -> Float[Array, " *shape"]:
        return self._sum(lambda residuals, weights: jnp.sum(weights * residuals**2, axis=0))

    def mode_covariance(self, mode: int, whiteners: Matrices) -> Float[Array, "size size"]:
        others = [None if m == mode else whitener for m, whitener in enumerate(whiteners)]

        def gram(residuals: Array, weights: Array) -> Array:
            whitened = multiply_modes(residuals, others)
            return mode_gram(weights * whitened, whitened, mode + 1)

        return self._sum(gram) / (self.rows[0].size // self.rows.shape[mode + 1])

    def _sum(self, term: Callable[[Array, Array], Array]) -> Array:
        """Add up `term(residuals, weights)` over blocks of rows."""
        shape = self.rows.shape[1:]
        # A block must also be long enough to pay for adding up matrices of the longest mode.
        size = math.ceil(max(_BLOCK_CELLS, 4 * max(shape) ** 2) / math.prod(shape))

        def block(rows: Array, weights: Array, _: Array) -> Array:
            residuals = self.rows[rows] - self.anchors[self.labels[rows]]
            return term(residuals, weights.reshape(-1, *[1] * len(shape)))

        if self.is_replicate:
            return lane_by_lane(lambda: sum_in_blocks(block, self.weights, size, skip_zeros=True))
        return sum_in_blocks(block, self.weights, size)


class _RowScatter(Scatter):
    rows: Float[Array, "n p"]
    members: Float[Array, "classes n"]
    shrinkage: Shrinkage | None

    def fold(self, bases: Matrices) -> Float[Array, "classes+1 d d"]:
        folded, shares = fold_rows(self.rows, bases), self.weights[:-1]
        means, classes = folded_moments(self.members, folded)
        if self.shrinkage is not None:
            alpha, target = self.shrinkage.intensity, self.shrinkage.target
            factors = [
                matmul(b.T, matmul(t, b)) for b, t in zip(bases, target.factors, strict=True)
            ]
            classes = (1 - alpha) * classes + alpha * kron(factors)[None]
        deviations = means - contract("k,kd->d", shares, means)[None]
        total = contract("k,kab->ab", shares, classes + deviations[:, None] * deviations[..., None])
        return jnp.concatenate([classes, total[None]])


class _RowPencil(Pencil):
    kernel: Float[Array, "n n"]
    rows: Float[Array, "n p"]
    scatter: Scatter

    def fold(self, bases: Matrices) -> Float[Array, "2 d d"]:
        folded = fold_rows(self.rows, bases)
        kernel = symmetric_form(lambda m, rows: matmul(rows, m)[None], self.kernel, folded)
        return jnp.concatenate([kernel, self.scatter.fold(bases)[-1:]])


class _RowTotal(Total):
    rows: Float[Array, "n p"]
    correction: Float[Array, "n n"]  # (αI + Ω X T⁻¹ X')⁻¹ Ω
    shrinkage: Shrinkage

    def fold_inverse(self, bases: Matrices) -> Float[Array, "1 d d"]:
        whiteners = self.shrinkage.target.whiteners
        halves = jax.tree.map(lambda w, basis: matmul(w.T, basis), whiteners, bases)
        folded = fold_rows(self.rows, jax.tree.map(matmul, whiteners, halves))
        plain = kron([matmul(half.T, half) for half in halves])
        correction = matmul(matmul(folded, self.correction), folded.T)
        return (plain - symmetric(correction))[None] / self.shrinkage.intensity
