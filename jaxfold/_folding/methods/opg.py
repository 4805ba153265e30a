"""Folded outer product of gradients (Xia, Tong, Li and Zhu, 2002), as a source of starts."""

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float

from ..._algebra.tensor import einsum, matmul, mode_gram, multiply_modes, reciprocal
from ..._manifold.search import Frames
from ..forms import Target
from ..frames import eigenvectors
from ..moments import Sample
from ..target import whitened
from .pairs import map_blocks

_STEPS = 4  # Of conjugate gradients. Stopping early also steadies a fit with few neighbours.
_RIDGE = 0.1


def opg_frames(sample: Sample, outcomes: Float[Array, "outcomes n"], target: Target) -> Frames:
    """Eigenvectors of each mode's mean outer product of local slopes, in whitened coordinates."""
    n, shape, shares = len(sample.rows), sample.centre.shape, sample.weights / sample.weights.sum()
    rows = multiply_modes(sample.rows.reshape(n, *shape), whitened(target).to_data).reshape(n, -1)
    rows -= matmul(shares, rows)[None]
    rows *= jnp.sqrt(rows.shape[1] / matmul(shares, jnp.sum(rows**2, axis=1)))
    slopes = map_blocks(lambda anchors: _slopes(anchors.T, rows, outcomes, shares), rows.T)
    slopes = (slopes * jnp.sqrt(shares)[None, None]).reshape(-1, *shape, n)
    grams = (mode_gram(slopes, slopes, mode + 1) for mode in range(len(shape)))
    return tuple(eigenvectors(gram[None]) for gram in grams)


def _slopes(
    anchors: Float[Array, "anchors p"],
    rows: Float[Array, "n p"],
    outcomes: Float[Array, "outcomes n"],
    shares: Float[Array, " n"],
) -> Float[Array, "outcomes p anchors"]:
    """Local-linear slopes, found without a p × p matrix."""
    # Squared distances spread like √p, so this width keeps a similar share of the rows at any p.
    width = rows.shape[1] ** 0.5
    closeness = (einsum("ap,np->an", anchors, rows) - jnp.sum(rows**2, axis=1)[None] / 2) / width
    kernels = shares[None] * jax.nn.softmax(closeness, where=shares[None] > 0)
    kernels *= reciprocal(kernels.sum(1, keepdims=True))

    def slope(kernel: Float[Array, " n"], outcome: Float[Array, " n"]) -> Float[Array, " p"]:
        def covariance(values: Float[Array, " n"]) -> Float[Array, " p"]:
            return matmul(kernel * (values - jnp.sum(kernel * values)), rows)

        def normal(slope: Float[Array, " p"]) -> Float[Array, " p"]:
            return covariance(matmul(rows, slope)) + _RIDGE * slope

        return cg(normal, covariance(outcome), maxiter=_STEPS)[0]

    return jax.vmap(jax.vmap(slope, (0, None), 1), (None, 0))(kernels, outcomes)
