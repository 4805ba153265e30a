"""Symmetric positive definite matrices. An indefinite one gives NaN, never an error."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Stack = Float[Array, "*batch size size"]


def identity_like(matrices: Stack) -> Stack:
    return jnp.broadcast_to(jnp.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape)


def diagonal(matrices: Stack) -> Float[Array, "*batch size"]:
    # A masked sum fuses with its neighbours, where `jnp.diagonal` becomes a gather.
    return jnp.sum(jnp.where(identity_like(matrices) > 0, matrices, 0), axis=-1)


def inverse_root(matrices: Stack) -> Stack:
    """The upper triangular W with W'SW = I."""
    lower = jax.lax.linalg.cholesky(matrices)
    return jax.lax.linalg.triangular_solve(
        lower, identity_like(matrices), left_side=True, lower=True, transpose_a=True
    )
