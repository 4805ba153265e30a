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
Tiles = list[list[Float[Array, "_height _width"]]]

_SMALLEST_TILE, _MOST_TILES = 128, 4
_SMALLEST_BLOCK, _FEWEST_BLOCKS, _LARGEST_BLOCK = 128, 3, 2048


def lower_tiles(rows: Float[Array, "n p"], weights: Float[Array, " n"]) -> Tiles:
    """The lower triangle of Σ w xx', in tiles. XLA has no product that exploits symmetry."""
    # Its CPU products are fastest with the summed axis last.
    columns, p = weighted(jnp.sqrt(weights), rows).T, rows.shape[1]
    size = max(_SMALLEST_TILE, -(-p // _MOST_TILES))
    parts = [columns[first : first + size] for first in range(0, p, size)]
    return [[matmul(a, b.T) for b in parts[: i + 1]] for i, a in enumerate(parts)]


def from_tiles(tiles: Tiles) -> Float[Array, "p p"]:
    return jnp.block(
        [row + [below[i].T for below in tiles[i + 1 :]] for i, row in enumerate(tiles)]
    )


@jax.custom_jvp
def weighted_gram(rows: Float[Array, "n p"], weights: Float[Array, " n"]) -> Float[Array, "p p"]:
    """Σ w xx', with a derivative that takes one product instead of two."""
    return matmul(weighted(weights, rows).T, rows)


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
