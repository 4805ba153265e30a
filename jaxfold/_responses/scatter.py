"""Weighted sums of squares and products of rows."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._algebra.tensor import matmul
from .roots import symmetric
from .stacks import weighted

Sums = TypeVar("Sums")
Strips = list[Float[Array, "_height _width"]]

_SHORTEST_STRIP, _MOST_STRIPS = 128, 5
_SMALLEST_BLOCK, _FEWEST_BLOCKS, _LARGEST_BLOCK = 128, 3, 2048


def upper_strips(rows: Float[Array, "n p"], weights: Float[Array, " n"]) -> Strips:
    """The upper triangle of Σ w xx', in strips. XLA has no product that exploits symmetry."""
    # Its CPU products are fastest with the summed axis last.
    columns, p = rows.T, rows.shape[1]
    height = max(_SHORTEST_STRIP, -(-p // _MOST_STRIPS))
    return [
        matmul(columns[first : first + height] * weights[None], columns[first:].T)
        for first in range(0, p, height)
    ]


def from_strips(strips: Strips) -> Float[Array, "p p"]:
    p = strips[0].shape[1]
    upper = jnp.concatenate([jnp.pad(s, ((0, 0), (p - s.shape[1], 0))) for s in strips])
    return jnp.where(jnp.tri(p, dtype=bool), upper.T, upper)


@jax.custom_jvp
def weighted_gram(rows: Float[Array, "n p"], weights: Float[Array, " n"]) -> Float[Array, "p p"]:
    """Σ w xx', with a derivative that takes one product instead of two."""
    return from_strips(upper_strips(rows, weights))


@weighted_gram.defjvp
def _weighted_gram_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    (rows, weights), (d_rows, d_weights) = primals, tangents
    change = 2 * weighted(weights, d_rows) + weighted(d_weights, rows)
    return weighted_gram(rows, weights), symmetric(matmul(change.T, rows))


def sum_in_blocks(
    sums_of: Callable[[Int[Array, " block"], Float[Array, " block"]], Sums],
    weights: Float[Array, " n"],
) -> Sums:
    """Add up `sums_of(rows, their weights)`, skipping the rows of weight zero.

    Those are over a third of a bootstrap resample. Not differentiable.
    """
    n = len(weights)
    size = min(n, _LARGEST_BLOCK, max(_SMALLEST_BLOCK, -(-n // _FEWEST_BLOCKS)))
    if size == n:
        return sums_of(jnp.arange(n), weights)
    (used,) = jnp.nonzero(weights, size=n + size, fill_value=0)
    count = jnp.count_nonzero(weights)

    def block(index: Array) -> Sums:
        places = index * size + jnp.arange(size)
        return sums_of(used[places], jnp.where(places < count, weights[used[places]], 0))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(block, count))
    return jax.lax.fori_loop(
        0, -(-count // size), lambda i, sums: jax.tree.map(jnp.add, sums, block(i)), zeros
    )
