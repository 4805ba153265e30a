"""What folded SIR, SAVE and DR share: tr C − tr[(Γ'S_XΓ)⁻¹ Γ' S_X^½ C S_X^½ Γ] for a kernel C.

This is the least-squares loss of the kernel's Kronecker envelope (Li, Kim and Altman, 2010), with
its coefficients profiled out. S_X^½ C S_X^½ needs no square root, only the class moments.
"""

import abc
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._algebra.definite import diagonal, inverse, padded, symmetric
from ..._algebra.tensor import contract
from ..._manifold.criterion import Criterion, Scalar
from ..._manifold.curvature import Curvature, by_mode
from ..._types import Matrices
from ..forms import Pencil, Span
from ..model import FoldingModel
from ..statistics import Statistics
from ..target import whitened

Shares = Float[Array, " classes"]
Kernel = Float[Array, "r r"]

# Directions without signal have almost no expected curvature, but sampling noise gives them some.
_CURVATURE_FLOOR = 0.02


class _EnvelopeCriterion(Criterion):
    """The loss without its constant, which only a finished fit needs."""

    pencil: Pencil
    trace: Scalar  # tr C

    def evaluate(self, point: Matrices) -> tuple[Scalar, Curvature]:
        kernel, total = self.pencil.fold(self.coordinates.bases(point))
        precision = inverse(padded(total, diagonal(total) == 0))
        captured = contract("ab,bc->ac", precision, kernel)
        curvature = contract("ab,bc->ac", captured, precision) + _CURVATURE_FLOOR * precision
        return -jnp.sum(precision * kernel), by_mode(2 * curvature, point)


class InverseRegression(FoldingModel):
    needs_total: ClassVar[bool] = True

    @abc.abstractmethod
    def kernel(self, shares: Shares, span: Span) -> Kernel:
        """S_X^½ C S_X^½, on the span."""

    def criterion(self, statistics: Statistics) -> Criterion:
        form, shrinkage = statistics.form, statistics.shrinkage
        span = form.span(shrinkage, statistics.target)
        kernel = self.kernel(form.shares, span)
        pencil, trace = form.pencil(kernel, shrinkage), jnp.sum(span.precision * kernel)
        return _EnvelopeCriterion(whitened(statistics.target), pencil, trace)

    def objective(self, criterion: _EnvelopeCriterion, point: Matrices, value: Scalar) -> Scalar:
        return criterion.trace + value


def between(shares: Shares, span: Span) -> Kernel:
    """B = Σ π_k δ_k δ_k'."""
    return contract("kp,kq->pq", shares[:, None] * span.deviations, span.deviations)


def gaps(shares: Shares, span: Span) -> Float[Array, "classes r r"]:
    """S_k − S_X."""
    total = contract("k,kpq->pq", shares, span.covariances) + between(shares, span)
    return span.covariances - total[None]


def mean_square(weights: Float[Array, " k"], matrices: Float[Array, "k r r"], span: Span) -> Kernel:
    """Σ w_k M_k S_X⁻¹ M_k, for symmetric M_k."""
    halves = contract("kpq,qr->kpr", weights[:, None, None] * matrices, span.precision)
    size = len(span.precision)
    square = contract("ap,aq->pq", halves.mT.reshape(-1, size), matrices.reshape(-1, size))
    return symmetric(square)
