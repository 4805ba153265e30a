"""Check the arguments of a folding fit, and put them in the form that compiled code takes."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from .._boundary.arrays import (
    as_array,
    as_real,
    as_samples,
    as_weights,
    is_traced,
    one_per_sample,
    refuse_entries,
)
from .._boundary.coords import Names, names_of
from .._boundary.labels import Labels, encode
from .._boundary.memory import require_memory
from .._boundary.precision import Precision
from .._types import AnyArray, Data, entering
from .method import Method
from .response import Classes, Response, Slices
from .statistics import is_wide
from .streaming import is_streamed


class Inputs(NamedTuple):
    X: AnyArray  # Still in its own dtype, so that a large file need not be converted whole
    response: Response
    weights: AnyArray
    labels: Labels | None  # `None` for a sliced response
    names: Names | None


def check_inputs(method: Method, X: Data, y: Data, weights: Data, precision: Precision) -> Inputs:
    names, X = names_of(X), as_array(X, "X")
    if X.ndim < 2 or X.size == 0:
        as_samples(X, "X")
    y = one_per_sample(as_array(y, "y"), "y", X.shape)
    check_dims(method.dims, X.shape[1:])
    weights = as_weights(weights, X.shape, precision.dtype)
    response, labels = read_response(method, y, weights, precision)
    _require_memory(method, X, response.n_classes, precision)
    return Inputs(as_samples(X, "X"), response, flag_invalid(response, weights), labels, names)


def check_dims(dims: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if len(dims) != len(shape) or not all(1 <= d <= p for d, p in zip(dims, shape, strict=True)):
        raise ValueError(
            f"dims={dims} does not fit samples of shape {shape}. Give one dimension for each of "
            f"the {len(shape)} modes, from 1 up to the length of that mode."
        )


def read_response(
    method: Method, y: AnyArray, weights: AnyArray, precision: Precision
) -> tuple[Response, Labels | None]:
    if (slices := method.slices_of(y)) is not None:
        return _read_slices(as_real(y, "y"), slices, weights, precision), None
    if is_traced(y):
        if method.n_classes is None:
            raise ValueError(
                "y is traced, so its classes cannot be counted. Give the model n_classes= and "
                "labels 0 … n_classes − 1, or slices= for a numeric response."
            )
        return as_classes(y, method.n_classes), Labels.of(np.arange(method.n_classes))
    distinct, codes = encode(np.asarray(y), "y")
    if method.n_classes not in (None, len(distinct)):
        classes = as_classes(y, method.n_classes)
        distinct, codes = np.arange(method.n_classes), np.asarray(classes.codes)
    sizes = np.bincount(codes, None if is_traced(weights) else np.asarray(weights), len(distinct))
    _check_class_sizes(distinct[sizes > 0], sizes[sizes > 0])
    if method.n_classes is None:  # A class whose rows all have weight zero is not in the data.
        distinct, codes = distinct[sizes > 0], (np.cumsum(sizes > 0) - 1).clip(0)[codes]
    return Classes(len(distinct), entering(codes.astype(np.int32))), Labels.of(distinct)


def as_classes(labels: AnyArray, n_classes: int) -> Classes:
    """Labels that are already the codes 0 … n_classes − 1."""
    wanted = f"With n_classes={n_classes}, labels must be integers from 0 to {n_classes - 1}."
    if is_traced(labels):
        if labels.dtype.kind not in "iub":
            raise ValueError(f"{wanted} These are {labels.dtype}.")
    else:
        labels = np.asarray(labels)
        refuse_entries(~np.isin(labels, np.arange(n_classes)), "labels", "other", wanted)
    return Classes(n_classes, entering(labels.astype(np.int32)))


def _check_class_sizes(labels: np.ndarray, sizes: np.ndarray) -> None:
    if len(labels) < 2:
        raise ValueError(f"y has only one class, {labels.tolist()[0]!r}. At least two are needed.")
    if (small := sizes < 2).any():
        message = (
            f"Class {labels[small].tolist()[0]!r} has {sizes[small][0]:.6g} sample, and each class "
            f"needs at least 2 ({small.sum()} of the {len(labels)} classes fall short). "
            "Drop or merge such classes."
        )
        if (sizes != np.round(sizes)).any():
            message += " Weights are frequencies: they should sum to the sample size."
        if labels.dtype.kind in "iuf":
            message += " If y is a numeric response, give the model slices=, such as slices=8."
        raise ValueError(message)


def _read_slices(y: AnyArray, n_slices: int, weights: AnyArray, precision: Precision) -> Slices:
    if is_traced(y):
        ranks = jnp.searchsorted(jnp.sort(y), y)
    else:  # Ranked before the cast, which could make distinct values equal.
        ranks = np.unique(np.asarray(y), return_inverse=True)[1]
    n = len(y) if is_traced(weights) else np.asarray(weights).sum()
    if not is_traced(y) and n < 2 * min(n_slices, ranks.max() + 1):
        raise ValueError(
            f"slices={n_slices} is too many for {n:.6g} samples: a slice needs at least 2. "
            "Use fewer slices, and check that any weights sum to the sample size."
        )
    return Slices(n_slices, *entering((y.astype(precision.dtype), ranks.astype(np.int32))))


def flag_invalid(response: Response, weights: AnyArray) -> AnyArray:
    """Traced values cannot raise, so bad ones turn into NaN weights, and then into a status."""
    if not is_traced(response, weights):
        return weights
    return jnp.where(response.valid() & (weights >= 0), weights, jnp.nan)


def _require_memory(method: Method, X: AnyArray, n_classes: int, precision: Precision) -> None:
    n, p = len(X), math.prod(X.shape[1:])
    entries = (n_classes + 12) * sum(size**2 for size in X.shape[1:]) + n_classes * n
    if is_wide(n, p):
        entries += (n_classes + 4) * n * p + 6 * n**2
    else:
        streamed = is_streamed(X, precision) and not method.needs_rows
        entries += (3 * n_classes + 6) * p**2 + (0 if streamed else 3 * n * p)
    require_memory(
        entries * precision.dtype.itemsize,
        f"Fitting X of shape {X.shape} in {n_classes} classes",
        "Shorten the longest modes, for instance by averaging neighbouring levels.",
    )
