"""From weighted rows to class means and covariances, in either form."""

import dataclasses
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._algebra.tensor import matmul, reciprocal, stored
from .covariance_form import ClassMoments
from .response import Response
from .row_form import ClassRows

_BLOCK_ROWS = 2048
_LARGEST_UNSORTED = 2e7  # multiplications


class Sample(eqx.Module):
    """Centred rows with their response. A replicate differs in its weights alone."""

    centre: Float[Array, " *shape"]
    rows: Float[Array, "n p"]
    response: Response
    weights: Float[Array, " n"]

    def reweighted(self, weights: Float[Array, " n"]) -> "Sample":
        return dataclasses.replace(self, weights=weights)


def centred(
    X: Float[Array, " n *shape"], response: Response, weights: Float[Array, " n"]
) -> Sample:
    """Take a point near the mean off the rows. Constant cells become exact zeros."""
    rows = X.reshape(len(X), -1)
    anchor, shares = rows[jnp.argmax(weights)], weights * reciprocal(weights.sum())
    centre = jax.lax.stop_gradient(anchor + matmul(shares, rows - anchor[None]))
    return Sample(centre.reshape(X.shape[1:]), rows - centre[None], response, weights)


def as_rows(sample: Sample) -> ClassRows:
    labels = sample.response.labels(sample.weights)
    counts, members = sample.response.memberships(labels, sample.weights)
    offsets = matmul(members, sample.rows)
    return ClassRows(counts, sample.centre, offsets, sample.rows, labels, members)


def as_moments(sample: Sample) -> ClassMoments:
    """Moments in two passes, which keeps their digits however far apart the classes lie."""
    form = as_rows(sample)
    if len(form.counts) * form.rows.size * form.centre.size <= _LARGEST_UNSORTED:
        residuals = form.rows - form.offsets[form.labels]
        weighted = (form.members[:, None] * residuals.T[None]).reshape(-1, len(residuals))
        covariances = matmul(stored(weighted), residuals).reshape(*form.offsets.shape, -1)
    else:
        covariances = _blocked_covariances(
            form.rows, form.labels, form.members.sum(0), form.offsets
        )
    return ClassMoments(form.counts, form.centre, form.offsets, covariances)


def as_moments_by_products(sample: Sample) -> ClassMoments:
    """Moments in one pass over a table of each row's products.

    The table does not depend on labels or weights, so a batch of replicates shares it and costs a
    single matrix product. It suits small p only.
    """
    form, p = as_rows(sample), sample.centre.size
    upper = np.triu_indices(p)
    places = np.zeros((p, p), np.int32)
    places[upper] = places.T[upper] = p + np.arange(len(upper[0]))
    table = jnp.concatenate([form.rows, form.rows[:, upper[0]] * form.rows[:, upper[1]]], axis=1)
    sums = matmul(form.members, table)
    offsets = sums[:, :p]
    covariances = sums[:, places] - offsets[:, :, None] * offsets[:, None]
    return ClassMoments(form.counts, form.centre, offsets, covariances)


def _blocked_covariances(
    rows: Float[Array, "n p"],
    labels: Int[Array, " n"],
    shares: Float[Array, " n"],
    means: Float[Array, "classes p"],
) -> Float[Array, "classes p p"]:
    """Visit each row once, not once a class, in blocks that each lie within one class.

    The number of blocks is an upper bound from the shapes, so class sizes may change freely.
    """
    (n, p), n_classes = rows.shape, len(means)
    size = min(_BLOCK_ROWS, math.ceil(n / (4 * n_classes)))
    order = jnp.argsort(labels)
    sizes = jnp.bincount(labels, length=n_classes)
    ends, n_blocks = jnp.cumsum(sizes), -(-sizes // size)
    block_ends = jnp.cumsum(n_blocks)

    def add_block(block: Array, totals: Array) -> Array:
        k = jnp.minimum(jnp.sum(block >= block_ends), n_classes - 1)
        first = ends[k] - sizes[k] + size * (block - block_ends[k] + n_blocks[k])
        positions = first + jnp.arange(size)
        members = order[jnp.minimum(positions, n - 1)]
        residuals = rows[members] - means[k][None]
        weighted = jnp.where(positions < ends[k], shares[members], 0)[:, None] * residuals
        return totals.at[k].add(matmul(stored(weighted.T), residuals))

    totals = jnp.zeros((n_classes, p, p), rows.dtype)
    return jax.lax.fori_loop(0, n // size + n_classes, add_block, totals)
