"""Square roots of covariances, and what they say about conditioning."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._algebra.definite import diagonal, identity_like, inverse_root, symmetric
from .._algebra.tensor import matmul
from .._types import Matrices

Square = Float[Array, "*batch size size"]


def upper_inverse(upper: Square) -> Square:
    return jax.lax.linalg.triangular_solve(upper, identity_like(upper), left_side=True)


def definite_inverse(matrices: Square) -> Square:
    whitener = inverse_root(matrices)
    return matmul(whitener, whitener.mT)


def separable_log_determinant(whiteners: Matrices) -> Float[Array, ""]:
    """log|⊗S_m|, from the triangular whiteners of the S_m."""
    size = math.prod(len(whitener) for whitener in whiteners)
    return -2 * size * jnp.stack([jnp.log(jnp.abs(diagonal(w))).mean() for w in whiteners]).sum()


def variance_inflation(
    covariance: Float[Array, "size size"], whitener: Float[Array, "size size"]
) -> Float[Array, ""]:
    """The largest ratio of a variance to its part that the other variables do not explain.

    It is a condition number that ignores units: about 1/eps for a singular covariance.
    """
    return jnp.max(diagonal(covariance) * jnp.sum(whitener**2, axis=1))


def _root_spectrum(matrix: Square) -> tuple[Float[Array, "*batch size"], Square]:
    values, vectors = jnp.linalg.eigh(matrix)
    rounding = len(matrix) * jnp.finfo(matrix.dtype).eps * values[-1]
    return jnp.sqrt(values * (values > rounding).astype(values.dtype)), vectors


@jax.custom_jvp
def _symmetric_root(matrix: Square) -> Square:
    values, vectors = _root_spectrum(matrix)
    return matmul(vectors * values[None], vectors.T)


@_symmetric_root.defjvp
def _symmetric_root_jvp(primals: tuple[Square], tangents: tuple[Square]) -> tuple[Square, Square]:
    # Unlike the derivative of `eigh`, this one is finite at tied and zero eigenvalues.
    values, vectors = _root_spectrum(primals[0])
    sums = values[:, None] + values[None]
    rotated = matmul(vectors.T, matmul(tangents[0], vectors)) / jnp.where(sums > 0, sums, jnp.inf)
    return _symmetric_root(primals[0]), matmul(vectors, matmul(rotated, vectors.T))


def semidefinite_root(covariance: Square) -> Square:
    """A C with CC' equal to a covariance that may be singular, or in very mixed units."""
    variances = jax.lax.stop_gradient(diagonal(covariance))
    scales = jnp.sqrt(jnp.where(variances > 0, variances, 1))[:, None]
    return scales * _symmetric_root(symmetric(covariance) / scales / scales.T)
