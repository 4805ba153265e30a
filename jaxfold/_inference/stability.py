"""How far each candidate's subspace moves under the bootstrap, and how it predicts out of bag."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._algebra.definite import log_det, padded
from .._algebra.tensor import matmul
from .._folding.estimate import finish, search
from .._folding.method import Method
from .._folding.refit import FoldingRefit
from .._folding.response import Classes
from .._folding.result import FoldingFit
from .._folding.statistics import Survey
from .._folding.target import whitened
from .._manifold.criterion import Scalar
from .._manifold.grassmann import orthonormal
from .._resampling.batches import Task
from .._resampling.draws import Draws, plan_draws
from .._resampling.result import MOST_FAILED
from .._types import AnyArray
from .grid import Candidate, one_less, resized, snug_dims
from .prediction_loss import Losses, bare, row_losses
from .study import Study


class _Replicate(Task):
    refit: FoldingRefit
    survey: Survey
    draws: Draws
    dims: Int[AnyArray, " modes"]

    def __call__(self, key: PRNGKeyArray) -> tuple[Array, Array, Array]:
        refit, dims, sample = self.refit, jnp.asarray(self.dims), self.refit.sample
        weights = self.draws(key).astype(sample.rows.dtype)
        statistics = refit.statistics(sample.reweighted(weights))
        found = search(refit.method, statistics, dims, refit.reference, polish=0)
        fit = finish(refit.method, self.survey, statistics, dims, *found)
        X = sample.rows.reshape(-1, *sample.centre.shape) + sample.centre[None]
        losses = row_losses(bare(fit), X, sample.response, weights)
        return self._movements(fit.bases), losses, weights == 0

    def _movements(self, bases: Any) -> Float[Array, " modes"]:
        """In whitened coordinates, so that the units of the levels do not count."""
        to_point = whitened(self.refit.target).point
        pairs = zip(to_point(bases), to_point(self.refit.reference), strict=True)
        return jnp.stack([_movement(*map(orthonormal, pair)) for pair in pairs])

    def working_bytes(self) -> int:
        sample, d = self.refit.sample, math.prod(self.refit.method.dims)
        entries = 2 * sample.response.n_classes * d * len(sample.rows)
        return self.refit.working_bytes() + entries * sample.rows.dtype.itemsize


def _movement(basis: Float[Array, "p d"], reference: Float[Array, "p d"]) -> Scalar:
    """One less the product of the cosines of the principal angles (Ye and Weiss, 2003)."""
    overlap = matmul(reference.T, basis)
    squares = padded(matmul(overlap.T, overlap), jnp.all(reference == 0, axis=0))
    return 1 - jnp.exp(log_det(squares) / 2)


def resample_candidates(
    method: Method,
    study: Study,
    survey: Survey,
    fits: dict[Candidate, FoldingFit],
    run: Callable[[Task], Any],
) -> tuple[Float[np.ndarray, " candidates"], Losses]:
    """Each candidate's instability, from 0 to 1, and each row's mean loss while out of bag."""
    assert survey.sample is not None
    response, weights = study.inputs.response, np.asarray(study.inputs.weights, np.float64)
    strata = response.codes if isinstance(response, Classes) else None
    draws = plan_draws(len(weights), strata, weights, study.groups)
    ranks, movements, losses = np.asarray(survey.target.support.ranks), {}, []
    seen = np.zeros(len(weights), bool)
    for dims, fit in fits.items():
        size = snug_dims(dims, method.dims)
        snug, bases = dataclasses.replace(method, dims=size), resized(fit.bases, size)
        intensity = jax.device_put(fit.shrinkage)
        refit = FoldingRefit(snug, survey.sample, survey.target, intensity, bases, True)
        moved, loss, unseen = run(_Replicate(refit, survey, draws, np.array(dims, np.int32)))
        usable = np.isfinite(moved).all(1) & np.isfinite(loss).all((1, 2))
        mean_loss = np.einsum("bmn,bn->mn", loss[usable], unseen[usable].astype(float))
        mean_loss /= np.maximum(unseen[usable].sum(0), 1)
        seen = unseen.any(0)
        enough = usable.mean() >= 1 - MOST_FAILED
        losses.append(mean_loss if enough else np.full_like(mean_loss, np.nan))
        movements[dims] = moved[usable].mean(0) if enough else np.full(len(dims), np.nan)
        # A mode that is kept whole cannot move, which is no merit. It counts as one smaller.
        for mode in np.flatnonzero(np.equal(dims, ranks)):
            if (smaller := one_less(dims, int(mode))) in movements:
                movements[dims][mode] = movements[smaller][mode]
    if (weights * seen).sum() < 2:
        raise ValueError('Too few rows were ever left out of a resample. Use criterion="cv".')
    instability = 1 - np.prod(1 - np.array(list(movements.values())), axis=1)
    return instability, Losses.tempered(np.array(losses), weights * seen, study.groups)
