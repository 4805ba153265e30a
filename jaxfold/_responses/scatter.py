"""Weighted sums of squares and products of rows."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._algebra.definite import symmetric
from .._algebra.tensor import matmul
from .stacks import weighted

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


def block_size(n: int) -> int:
    """A third of the rows, so that those in a resample fill two blocks."""
    return min(_LARGEST_BLOCK, max(_SMALLEST_BLOCK, -(-n // _FEWEST_BLOCKS)))
