"""Designs from the data, by a Tucker decomposition that leaves the subjects' axis whole."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._algebra.tensor import mode_gram
from .._boundary.arrays import as_count, as_samples, as_weights
from .._boundary.precision import precision_of
from .._types import Data, Matrices
from .arguments import PerMode
from .stacks import Tensors, reduce_modes, total, weighted

_MOST_SWEEPS = 200


def tucker_design(Y: Data, ranks: Data, *, center: bool = False, weights: Data = None) -> PerMode:
    """The orthonormal `(p_m, ranks[m])` matrices whose span holds most of the responses.

    Found by higher-order orthogonal iteration. Derivatives treat the result as a constant.

    Args:
        Y: `(N, p_1, …, p_M)`.
        ranks: the number of columns of each mode.
        center: describe how subjects differ from their mean, as suits a random design.
        weights: `(N,)` frequencies of the subjects.
    """
    with precision_of(Y, weights) as precision:
        Y = as_samples(Y, "Y").astype(precision.dtype, copy=False)
        ranks = tuple(ranks) if hasattr(ranks, "__len__") else (ranks,)
        ranks = tuple(as_count(rank, "Each rank") for rank in ranks)
        shape = Y.shape[1:]
        if len(ranks) != len(shape) or any(r > p for r, p in zip(ranks, shape, strict=True)):
            raise ValueError(
                f"ranks {ranks} do not suit subjects of shape {shape}: give one rank a mode, "
                "no larger than that mode."
            )
        weights = as_weights(weights, Y.shape, precision.dtype)
        return precision.export(_orthogonal_iteration(Y, weights, ranks, bool(center)))


@jax.jit(static_argnums=(2, 3))
def _orthogonal_iteration(
    Y: Tensors, weights: Float[Array, " n"], ranks: tuple[int, ...], center: bool
) -> Matrices:
    Y, shares = jax.lax.stop_gradient((Y, weights / jnp.sum(weights)))
    if center:
        Y -= total(shares, Y)[None]

    def leading(tensors: Tensors, mode: int) -> tuple[Array, Array]:
        values, vectors = jnp.linalg.eigh(mode_gram(weighted(shares, tensors), tensors, mode + 1))
        basis = vectors[:, ::-1][:, : ranks[mode]]
        largest = jnp.take_along_axis(basis, jnp.argmax(jnp.abs(basis), axis=0)[None], axis=0)
        return basis * jnp.sign(largest), jnp.sum(values[-ranks[mode] :])

    def sweep(state: tuple) -> tuple:
        bases, captured, _, n_sweeps = state
        bases, newest = list(bases), captured
        for mode in range(len(bases)):
            bases[mode], newest = leading(reduce_modes(Y, bases, skip=mode), mode)
        return tuple(bases), newest, newest - captured, n_sweeps + 1

    def improving(state: tuple) -> Array:
        _, captured, gain, n_sweeps = state
        return (gain > 8 * jnp.finfo(Y.dtype).eps * captured) & (n_sweeps < _MOST_SWEEPS)

    start = tuple(leading(Y, mode)[0] for mode in range(len(ranks)))
    zero = jnp.zeros((), Y.dtype)
    return jax.lax.while_loop(improving, sweep, (start, zero, zero + 1, 0))[0]
