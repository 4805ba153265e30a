"""Solves and log-determinants of I + ⊗T_m, with derivatives that survive tied eigenvalues."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from .._algebra.definite import diagonal, identity_like
from .stacks import (
    Stack,
    Stacks,
    Tensors,
    expand,
    inner_products,
    products,
    reduce_modes,
    stack_outer,
    sum_cells,
)

Eigenpairs = tuple[Float[Array, "subjects size"], Stack]


class Spectrum(NamedTuple):
    """I + ⊗T_m in its eigenbasis.

    The derivative of `eigh` is NaN at ties and wrong near them. So the basis is held constant,
    and derivatives flow through the rotated matrices, which are diagonal only in value.
    """

    vectors: Stacks  # Q_m, constant
    values: Tensors  # Λ, the outer product of the eigenvalues, constant
    rotated: Stacks  # Q_m'T_mQ_m

    @property
    def shrinkage(self) -> Tensors:
        """d, the eigenvalues of the inverse."""
        return 1 / (1 + self.values)

    def solve(self, tensors: Tensors) -> Tensors:
        shrinkage = self.shrinkage
        solution = jax.lax.custom_linear_solve(
            lambda x: x + reduce_modes(x, self.rotated),
            reduce_modes(tensors, self.vectors),
            lambda _, b: shrinkage * b,
            symmetric=True,
        )
        return expand(solution, self.vectors)

    def log_determinant(self) -> Float[Array, " subjects"]:
        """Exact in value and in its first two derivatives."""
        d, values = self.shrinkage, self.values
        live = stack_outer([diagonal(matrix) for matrix in self.rotated])
        curvature = d * reduce_modes(d, [matrix**2 for matrix in self.rotated])
        taylor = d * (live - values) - (curvature - d * values * d * (2 * live - values)) / 2
        return sum_cells(jnp.log1p(values) + (taylor - stop_gradient(taylor)))


def spectrum_from(matrices: Stacks, eigenpairs: Sequence[Eigenpairs]) -> Spectrum:
    """The spectrum of matrices whose eigenpairs were computed from constants."""
    vectors = tuple(vectors for _, vectors in eigenpairs)
    rotated = tuple(
        identity_like(live) * values[:, None] + (live - stop_gradient(live))
        for (values, _), live in zip(
            eigenpairs, inner_products(vectors, products(matrices, vectors)), strict=True
        )
    )
    return Spectrum(vectors, stack_outer([values for values, _ in eigenpairs]), rotated)


def gram_spectrum(loadings: Stacks) -> Spectrum:
    """The spectrum of T_m = Z_m'Z_m."""
    grams = inner_products(loadings, loadings)
    pairs = [jnp.linalg.eigh(stop_gradient(gram)) for gram in grams]
    return spectrum_from(grams, [(jnp.maximum(values, 0), vectors) for values, vectors in pairs])
