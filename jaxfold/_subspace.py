"""Compare estimated subspaces."""

from typing import Any

import jax

from ._boundary.bases import as_bases
from ._boundary.precision import precision_of
from ._manifold.grassmann import distance, orthonormal
from ._types import AnyArray, Matrices


def subspace_distance(bases: Any, other_bases: Any) -> AnyArray:
    """The Frobenius norm between the projectors onto two folding subspaces.

    Each argument has one matrix a mode, and stands for the span of their Kronecker product. The
    matrices need not be orthonormal, nor have the same number of columns.
    """
    with precision_of(bases, other_bases) as precision:
        first = as_bases(bases, "bases", precision)
        second = as_bases(other_bases, "other_bases", precision, [(len(b), None) for b in first])
        return precision.export(_distance(first, second))


@jax.jit
def _distance(first: Matrices, second: Matrices) -> jax.Array:
    return distance(*jax.tree.map(orthonormal, (first, second)))
