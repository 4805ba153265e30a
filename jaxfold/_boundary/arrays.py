"""Turn what users pass into checked arrays. Values are checked unless they are traced."""

import operator
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from .._types import AnyArray, Data


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def refuse_entries(bad: np.ndarray, name: str, what: str, cure: str) -> None:
    """Raise with the count and the first position of the flagged entries, if there are any."""
    if bad.any():
        count = int(np.count_nonzero(bad))
        first = ", ".join(str(i) for i in np.unravel_index(np.argmax(bad), bad.shape))
        plural = "s" if count > 1 else ""
        raise ValueError(
            f"{name} has {count} {what} value{plural}, the first at {name}[{first}]. {cure}"
        )


def as_array(value: Data, name: str) -> AnyArray:
    """A JAX array as it is, anything else as NumPy, without a copy where possible."""
    if isinstance(value, jax.Array):
        return value
    if value is None:
        raise ValueError(f"{name} is required, but is None.")
    if np.ma.isMaskedArray(value):
        refuse_entries(np.ma.getmaskarray(value), name, "masked", MISSING_CURE)
    elif hasattr(value, "isna"):
        refuse_entries(np.asarray(value.isna()), name, "missing (NaN)", MISSING_CURE)
    if isinstance(value, list | tuple) and is_traced(value):
        return jnp.asarray(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: all its samples need the same shape.") from error
    # NumPy would turn a NaN in a list of strings into the text "nan".
    mixed = isinstance(value, list | tuple) and array.dtype.kind == "U"
    # JAX remembers the conversion of an array that a trace has seen, even when x64 changes. A view
    # is a new object to it.
    return np.asarray(value, object) if mixed else array.view()


def as_real(value: Data, name: str) -> AnyArray:
    """Real, finite numbers, in the dtype that they came in."""
    array = as_array(value, name)
    if array.dtype.kind in "OUST":
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold numbers: {error}.") from error
    if array.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}. Convert it first.")
    if array.size and not is_traced(array) and jnp.issubdtype(array.dtype, jnp.floating):
        # The extremes reveal NaN and infinity without a mask as large as the data.
        with jax.core.eval_context():
            finite = np.isfinite([float(array.min()), float(array.max())]).all()
        if not finite:
            bad = ~np.isfinite(np.asarray(array))
            refuse_entries(bad, name, "non-finite (NaN or inf)", MISSING_CURE)
    return array


def as_samples(value: Data, name: str) -> AnyArray:
    """Real numbers of shape (n, p_1, …, p_M)."""
    array = as_real(value, name)
    if array.ndim < 2 or 0 in array.shape:
        raise ValueError(
            f"{name} must have shape (n, p_1, …, p_M), with the samples first and no empty axis, "
            f"but has shape {array.shape}."
        )
    return array


def one_per_sample(array: AnyArray, name: str, data_shape: tuple[int, ...]) -> AnyArray:
    """A vector or a column with one entry for each sample of data with this shape."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} must have one value a sample, but has shape {array.shape}.")
    if len(array) != data_shape[0]:
        message = f"{name} has {len(array)} values, but the data of shape {data_shape} has "
        message += f"{data_shape[0]} samples."
        if len(array) in data_shape:
            axis = max(a for a, size in enumerate(data_shape) if size == len(array))
            message += (
                f" Axis {axis} has length {len(array)}. Samples must come first: "
                f"use np.moveaxis(X, {axis}, 0)."
            )
        raise ValueError(message)
    return array


def as_weights(
    weights: Data, data_shape: tuple[int, ...], dtype: np.dtype, least_sum: int = 2
) -> AnyArray:
    """Row frequencies; `None` gives ones."""
    if weights is None:
        return np.ones(data_shape[0], dtype)
    array = one_per_sample(as_real(weights, "weights"), "weights", data_shape)
    if not is_traced(array):
        values = np.asarray(array, np.float64)
        refuse_entries(values < 0, "weights", "negative", "Weights are row frequencies.")
        if least_sum and not values.any():
            raise ValueError("The weights are all zero, so there are no samples to fit.")
        if values.sum() < least_sum:
            raise ValueError(
                f"The weights sum to {values.sum():.6g}, too few samples to fit. Weights are "
                "frequencies and n is their sum: rescale them to sum to the sample size."
            )
    return array.astype(dtype, copy=False)


def as_count(value: Any, name: str, minimum: int = 1) -> int:
    """A whole number of at least `minimum`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return operator.index(value)


MISSING_CURE = "Drop those samples or impute the values."
