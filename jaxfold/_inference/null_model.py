"""New data that obey a fitted FLAD or FELAD model, made from the rows themselves.

Each row is split into its folded part, standardised within its class, and the rest. The folded part
then takes a random sign, and the mean and covariance of its class under shuffled responses. Heavy
tails and any dependence in scale between the two parts survive, which normal draws would lose. No
row is repeated, so small classes stay nonsingular.
"""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._algebra.definite import diagonal, inverse, inverse_root, padded
from .._algebra.tensor import kron, matmul, reciprocal
from .._folding.leverage import capped, leverages, standardised_rows, times_by_class
from .._folding.moments import Sample
from .._folding.row_form import fold_rows
from .._folding.statistics import Statistics
from .._types import Matrices
from .shuffles import Shuffle


class NullModel(eqx.Module):
    standardised: Float[Array, "n d"]
    residuals: Float[Array, "n p"]
    means: Float[Array, "classes d"]
    roots: Float[Array, "classes d d"]
    loadings: Float[Array, "d p"]  # A'

    def draw(self, sample: Sample, shuffle: Shuffle, key: PRNGKeyArray) -> Sample:
        order_key, sign_key = jax.random.split(key)
        response = shuffle(sample.response, order_key)
        # A shuffle alone would freeze the sample covariance of the two parts where the fit left it.
        flips = shuffle.coin_flips(sign_key)[:, None]
        standardised = jnp.where(flips, -self.standardised, self.standardised)
        labels = response.labels(sample.weights)
        folded = self.means[labels] + times_by_class(standardised, self.roots, labels)
        rows = matmul(folded, self.loadings) + self.residuals
        return dataclasses.replace(sample, rows=rows, response=response, is_replicate=True)


def null_model(statistics: Statistics, bases: Matrices, envelope: bool) -> NullModel:
    """For rows of weight one, and orthonormal bases. Zero bases give the model without signal."""
    sample, form = statistics.sample, statistics.form
    assert sample is not None
    rows = sample.rows - matmul(form.shares, form.offsets)[None]
    folded, means = fold_rows(rows, bases).T, fold_rows(form.deviations, bases).T
    gram = matmul(folded.T, folded)
    regressors = matmul(folded, inverse(padded(gram, diagonal(gram) == 0)))
    loadings = kron(bases).T if envelope else matmul(regressors.T, rows)
    covariances = statistics.scatter()(bases)[:-1]
    roots = matmul(inverse_root(covariances).mT, covariances)

    # The fit has drawn each outlier in, and will do so again in a replicate. Left uncorrected,
    # the replicates would have lighter tails than the data.
    standardised = standardised_rows(statistics, bases)
    restored = standardised * jax.lax.rsqrt(1 - leverages(statistics, standardised))[:, None]
    restored *= jnp.sqrt(jnp.sum(standardised**2) * reciprocal(jnp.sum(restored**2)))
    slopes = _fitted_slopes(statistics, bases, envelope) * jnp.sum(regressors * folded, axis=1)
    stretches = 1 / (1 - capped(slopes))
    stretches *= jax.lax.rsqrt(jnp.mean(stretches**2))  # The rows' own sizes would bring in units.
    residuals = stretches[:, None] * (rows - matmul(folded, loadings))
    return NullModel(restored, residuals, means, roots, loadings)


def _fitted_slopes(statistics: Statistics, bases: Matrices, envelope: bool) -> Float[Array, ""]:
    """How many parameters tie the rest to the folded part, as a share of a full regression's."""
    ranks = statistics.target.support.ranks.astype(bases[0].dtype)
    dims = jnp.stack([jnp.sum(basis**2) for basis in bases]).round()
    regression = dims.prod() * (ranks.prod() - dims.prod())
    return jnp.sum(dims * (ranks - dims)) * reciprocal(regression) + (0 if envelope else 1)
