"""Each row in the folded space, relative to its own class."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._algebra.definite import inverse_root
from .._algebra.tensor import einsum, reciprocal
from .._types import Matrices
from .row_form import fold_rows
from .statistics import Statistics

_LARGEST_LEVERAGE = 0.75  # In a tiny class it nears one, where no correction can be trusted.


def standardised_rows(statistics: Statistics, bases: Matrices) -> Float[Array, "n d"]:
    """With the class's mean taken off, and its covariance whitened by `inverse_root`."""
    sample = statistics.sample
    assert sample is not None
    labels = sample.response.labels(sample.weights)
    residuals = (
        fold_rows(sample.rows, bases).T - fold_rows(statistics.form.offsets, bases).T[labels]
    )
    return times_by_class(residuals, inverse_root(statistics.scatter()(bases)[:-1]), labels)


def leverages(statistics: Statistics, standardised: Float[Array, "n d"]) -> Float[Array, " n"]:
    """The share of its class's variance that each row supplies, in the row's own direction."""
    sample = statistics.sample
    assert sample is not None
    sizes = statistics.form.counts[sample.response.labels(sample.weights)]
    shares = (1 + jnp.sum(standardised**2, axis=1)) * reciprocal(sizes)
    unshrunk = 1 if statistics.intensity is None else 1 - statistics.intensity
    return capped(unshrunk * shares)


def capped(leverages: Float[Array, " n"]) -> Float[Array, " n"]:
    return jnp.minimum(leverages, _LARGEST_LEVERAGE)


def times_by_class(
    rows: Float[Array, "n d"], matrices: Float[Array, "classes d d"], labels: Array
) -> Float[Array, "n d"]:
    """Each row times its own class's matrix."""
    return einsum("na,kab->nkb", rows, matrices)[jnp.arange(len(rows)), labels]
