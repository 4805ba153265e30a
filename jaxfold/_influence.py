"""Each sample's influence on a fit."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from jaxtyping import Array, Float, PyTree

from ._boundary.compiled import compiled
from ._boundary.precision import precision_of
from ._model import Model
from ._types import AnyArray, Data

_BATCH_ENTRIES = 2**22


def influence(model: Model, X: Data, y: Data = None, *, weights: Data = None) -> PyTree[AnyArray]:
    """The derivative of `fit.estimates` in each sample's weight, with samples on a leading axis.

    For a folding model that is one (n, p_m, d_m) array a mode. Leaving sample i out changes the
    estimates by about minus its influence. Slices and an automatic shrinkage are held fixed.
    """
    if not isinstance(model, Model):
        raise ValueError(
            f"influence takes a model, such as FLAD(dims), not {type(model).__name__}."
        )
    with precision_of(X, y, weights) as precision:
        return precision.export(_jacobian(*model.reweighting(X, y, weights, precision)))


@compiled
def _jacobian(fit_with: Partial, weights: Float[Array, " n"]) -> PyTree[Array]:
    estimates, pull_back = jax.vjp(lambda w: fit_with(w).estimates, weights)
    flat, unflatten = ravel_pytree(estimates)

    def row(i: Array) -> Array:
        return pull_back(unflatten(jax.nn.one_hot(i, len(flat), dtype=flat.dtype)))[0]

    # One reverse pass for each estimate, in batches of one shape that bound the memory.
    entries = max(map(np.size, jax.tree.leaves(fit_with)))
    n_batches = -(-len(flat) // max(1, _BATCH_ENTRIES // entries))
    batches = jnp.arange(n_batches * -(-len(flat) // n_batches)).reshape(n_batches, -1)
    rows = jax.lax.map(jax.vmap(row), batches).reshape(-1, len(weights))
    return jax.vmap(unflatten, 1)(rows[: len(flat)])
