"""Aliases shared by every layer."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

AnyArray = jax.Array | np.ndarray
"""What results hold: NumPy for NumPy input, JAX for JAX input."""

Number = jax.Array | np.ndarray | np.generic | float
"""A scalar, as a result holds it."""

Data = Any
"""What users pass: a JAX, NumPy, pandas or xarray object, or nested lists."""

Matrices = tuple[Float[Array, "_rows _columns"], ...]
"""One matrix a mode."""

Coords = Mapping[str, Sequence[Any]]
"""Each mode's name, in order, with the names of its levels."""


def entering(tree: Any) -> Any:
    """Mark NumPy arrays that compiled code will receive as JAX arrays. Changes nothing."""
    return tree
