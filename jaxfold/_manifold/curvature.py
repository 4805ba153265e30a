"""A guess at the Hessian that ties together the columns of a basis, but not its rows or modes."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._algebra.definite import diagonal, inverse, padded
from .._types import Matrices
from .grassmann import Stacked

Curvature = tuple[Float[Array, "_rows _d _d"], ...]
"""For each mode, a definite matrix for each row of its basis, or one that all the rows share."""

Softness = Float[Array, "modes #p d d"]
"""Its inverse, padded like the stacked bases."""


def by_mode(matrix: Float[Array, "d d"], point: Matrices) -> Curvature:
    """From the curvature between the columns of Γ, by partial traces."""
    dims, blocks = [basis.shape[1] for basis in point], []
    for mode, d in enumerate(dims):
        before, after = math.prod(dims[:mode]), math.prod(dims[mode + 1 :])
        others = jnp.eye(before * after, dtype=bool).reshape(2 * (before, 1, after))
        pairs = jnp.where(others, matrix.reshape(2 * (before, d, after)), 0)
        blocks.append(pairs.sum((0, 2, 3, 5))[None])
    return tuple(blocks)


def softness_of(curvature: Curvature) -> Softness:
    rows, d = (max(blocks.shape[axis] for blocks in curvature) for axis in (0, 1))
    stacked = jnp.stack(
        [jnp.pad(b, [(0, rows - len(b)), *2 * [(0, d - b.shape[1])]]) for b in curvature]
    )
    return inverse(padded(stacked, diagonal(stacked) == 0))


def soften(softness: Softness, directions: Stacked) -> Stacked:
    return jnp.sum(softness * directions[:, :, None], axis=-1)
