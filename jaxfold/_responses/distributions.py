"""The two distributions as pure functions: log-densities and draws, with no p × p matrix."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, PRNGKeyArray

from .._algebra.definite import identity_like, inverse_root, symmetric
from .._algebra.orders import differentiable_up_to
from .._algebra.tensor import matmul
from .._types import Matrices
from .problem import Factors
from .roots import semidefinite_root, separable_log_determinant
from .spectrum import Eigenpairs, spectrum_from
from .stacks import (
    Factor,
    Stack,
    Tensors,
    as_stacks,
    expand,
    inner_products,
    products,
    reduce_modes,
    sum_cells,
)

LOG_TWO_PI = math.log(2 * math.pi)


class Covariance(NamedTuple):
    """V = ⊗(B_mR_mB_m') + ⊗E_m. The tensor normal has the second term only."""

    noise: Matrices  # E_m
    random: tuple[Factor, ...] | None = None  # B_m
    core: Matrices = ()  # R_m

    def factors(self) -> Factors:
        whiteners = tuple(inverse_root(symmetric(covariance)) for covariance in self.noise)
        return Factors(whiteners, tuple(semidefinite_root(covariance) for covariance in self.core))


def log_density(residuals: Tensors, covariance: Covariance) -> Float[Array, " n"]:
    log_determinant, distances = density_terms(residuals, covariance)
    return -(residuals[0].size * LOG_TWO_PI + log_determinant + distances) / 2


def density_terms(residuals: Tensors, covariance: Covariance) -> tuple[Array, Float[Array, " n"]]:
    """log|V| and each subject's e'V⁻¹e."""
    if covariance.random is not None:
        refusal = "The mixed density has only two derivatives in its covariances and designs."
        covariance = differentiable_up_to(2, refusal, covariance)
    whiteners = covariance._replace(core=()).factors().whiteners
    white = reduce_modes(residuals, whiteners)
    log_determinant = separable_log_determinant(whiteners)
    if covariance.random is None:
        return log_determinant, sum_cells(white**2)
    # Working with the whitened B R B', not with a root of R, keeps derivatives exact where R is
    # singular.
    designs = inner_products(whiteners, as_stacks(covariance.random))
    core = tuple(map(symmetric, covariance.core))
    spectrum = spectrum_from(
        products(products(designs, core), [design.mT for design in designs]),
        [_low_rank_eigenpairs(*stop_gradient(pair)) for pair in zip(designs, core, strict=True)],
    )
    return log_determinant + spectrum.log_determinant(), sum_cells(white * spectrum.solve(white))


def _low_rank_eigenpairs(design: Stack, core: Float[Array, "q q"]) -> Eigenpairs:
    """Of design · core · design', with the zeros exact however large the rest are."""
    basis, upper = jnp.linalg.qr(design, mode="complete")
    rank = min(design.shape[1:])
    upper = upper[:, :rank]
    values, vectors = jnp.linalg.eigh(matmul(matmul(upper, core), upper.mT))
    rotation = identity_like(basis).at[:, :rank, :rank].set(vectors)
    return jnp.pad(values, ((0, 0), (0, design.shape[1] - rank))), matmul(basis, rotation)


def draw(key: PRNGKeyArray, n: int, covariance: Covariance) -> Tensors:
    """n subjects of mean zero."""

    def correlated(key: PRNGKeyArray, covariances: Matrices) -> Tensors:
        # One key gives the same draws in every precision only if their dtype is pinned.
        standard = jax.random.normal(key, (n, *map(len, covariances)), jnp.float32)
        roots = [semidefinite_root(matrix) for matrix in covariances]
        return expand(standard.astype(roots[0].dtype), roots)

    noise_key, core_key = jax.random.split(key)
    noise = correlated(noise_key, covariance.noise)
    if covariance.random is None:
        return noise
    return noise + expand(correlated(core_key, covariance.core), covariance.random)
