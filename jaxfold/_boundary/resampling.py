"""Checks of the arguments that all resampling calls share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from .._types import Data
from .arrays import as_array, is_traced, one_per_sample
from .labels import encode


def as_key(key: Any) -> PRNGKeyArray:
    """One typed key. The older two-word keys of `jax.random.PRNGKey` are wrapped."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) and shape == ():
        return key
    if dtype == np.uint32 and shape == (2,):
        return jax.random.wrap_key_data(key)
    raise ValueError(f"key must be one JAX key, such as jax.random.key(0), not {key!r}.")


def as_groups(groups: Data, n: int) -> np.ndarray | None:
    """Each row's group, as codes from zero."""
    if groups is None:
        return None
    if is_traced(groups):
        raise ValueError("groups cannot be traced. Pass it as a concrete array.")
    array = one_per_sample(as_array(groups, "groups"), "groups", (n,))
    distinct, codes = encode(np.asarray(array), "groups")
    require_two_groups(len(distinct))
    return codes


def require_two_groups(count: int) -> None:
    if count < 2:
        raise ValueError("groups has only one group, so there is nothing to resample.")
