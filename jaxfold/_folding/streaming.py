"""Class moments of a large array, such as a memory map, a bounded number of rows at a time."""

import math

import jax
import numpy as np
from jaxtyping import Array, Float

from .._boundary.compiled import compiled
from .._boundary.precision import Precision
from .._types import AnyArray, entering
from .covariance_form import ClassMoments, merge_moments
from .moments import as_moments, centred
from .response import Classes, Response

_CHUNK_CELLS = 2**22
_CHUNK_ROWS = 4096  # At least this many, or merging p × p matrices would dominate


def is_streamed(X: AnyArray, precision: Precision) -> bool:
    return precision.on_host and len(X) > 2 * _chunk_length(X)


def gather_moments(
    X: AnyArray, response: Response, weights: AnyArray, precision: Precision
) -> ClassMoments:
    if not is_streamed(X, precision):
        return _moments(X.astype(precision.dtype, copy=False), response, weights)
    labels, length = np.asarray(_labels(response, weights)), _chunk_length(X)

    def chunk_moments(start: int) -> ClassMoments:
        # The last chunk reaches back to keep one compiled shape, and weights the overlap zero.
        first = min(start, len(X) - length)
        rows = slice(first, first + length)
        fresh = np.where(np.arange(first, first + length) >= start, weights[rows], 0)
        classes = Classes(response.n_classes, entering(labels[rows]))
        return _moments(np.asarray(X[rows], precision.dtype), classes, fresh)

    total = chunk_moments(0)
    for start in range(length, len(X), length):
        latest = chunk_moments(start)
        # Waiting for the chunk before this one bounds the queue, and keeps the device busy.
        total = merge_moments(jax.block_until_ready(total), latest)
    return total


def _chunk_length(X: AnyArray) -> int:
    return max(_CHUNK_ROWS, _CHUNK_CELLS // math.prod(X.shape[1:]))


@compiled
def _moments(
    X: Float[Array, " n *shape"], response: Response, weights: Float[Array, " n"]
) -> ClassMoments:
    return as_moments(centred(X, response, weights))


@jax.jit
def _labels(response: Response, weights: Float[Array, " n"]) -> Array:
    return response.labels(weights)
