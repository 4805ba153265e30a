"""Each sample's influence on a fit."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from ._boundary.arrays import as_array, as_weights
from ._boundary.precision import precision_of, under_transformation
from ._types import AnyArray, Data

_BATCH_ENTRIES = 2**22


def influence(model: Any, X: Data, y: Data = None, *, weights: Data = None) -> PyTree[AnyArray]:
    """The derivative of `fit.estimates` in each sample's weight, with samples on a leading axis.

    For a folding model that is one (n, p_m, d_m) array a mode. Leaving sample i out changes the
    estimates by about minus its influence. Slices and an automatic shrinkage are held fixed.
    """
    with precision_of(X, y, weights) as precision:
        if not under_transformation():
            model.fit(X, y, weights=weights)  # Only a concrete fit can refuse the data, or warn.
        X = as_array(X, "X")
        weights = jnp.asarray(as_weights(weights, X.shape, precision.dtype))
        estimates, pull_back = jax.vjp(lambda w: model.fit(X, y, weights=w).estimates, weights)
        flat, unflatten = ravel_pytree(estimates)

        # One reverse pass for each estimate, in batches of one shape that bound the memory.
        size = int(np.clip(_BATCH_ENTRIES // X.size, 1, len(flat)))
        batch = jax.vmap(
            lambda i: pull_back(unflatten(jax.nn.one_hot(i, len(flat), dtype=flat.dtype)))
        )
        rows = [batch(np.arange(first, first + size))[0] for first in range(0, len(flat), size)]
        return precision.export(jax.vmap(unflatten, 1)(jnp.concatenate(rows)[: len(flat)]))
