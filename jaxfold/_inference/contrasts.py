"""Likelihood-ratio statistics, and their distribution where the null hypothesis holds."""

import abc
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Float, Int, PRNGKeyArray

from .._boundary.compiled import compiled
from .._folding.estimate import search
from .._folding.frames import eigenvectors
from .._folding.method import Method
from .._folding.methods.felad import FELAD
from .._folding.methods.flad import flad_terms
from .._folding.moments import as_moments, as_rows
from .._folding.refit import FoldingRefit
from .._folding.statistics import Statistics, Survey, is_wide
from .._folding.target import separable_target
from .._manifold.criterion import Criterion, Scalar
from .._manifold.grassmann import orthonormal
from .._manifold.solver import Solution, Starts
from .._resampling.batches import Task
from .._types import AnyArray, Matrices
from .grid import arbitrary_bases
from .null_model import NullModel, null_model
from .shuffles import Shuffle
from .verdict import finite_or_nan


class Gap(NamedTuple):
    value: Scalar  # The criterion under the null hypothesis, less that under the alternative
    bases: Matrices  # Fitted under the null hypothesis


class Contrast(eqx.Module):
    """Two nested hypotheses."""

    method: Method  # Of the null hypothesis

    @abc.abstractmethod
    def __call__(self, statistics: Statistics) -> Gap: ...


class AgainstFull(Contrast):
    """These dims, against classes with any means and covariances. Zeros mean no signal."""

    dims: Int[AnyArray, " modes"]

    def __call__(self, statistics: Statistics) -> Gap:
        criterion, solution = search(
            self.method, statistics, jnp.asarray(self.dims), None, polish=0
        )
        return Gap(solution.value - full_objective(statistics), _bases(criterion, solution))


def full_objective(statistics: Statistics) -> Scalar:
    """F of FLAD and of FELAD where the bases span all that varies."""
    support, ranges = statistics.target.support, []
    for projector, rank in zip(support.projectors, support.ranks, strict=True):
        kept = jnp.arange(len(projector), dtype=rank.dtype) < rank
        ranges.append(jnp.where(kept[None], eigenvectors(projector[None])[0], 0))
    return flad_terms(statistics.scatter(), tuple(ranges))[0]


class AgainstFLAD(Contrast):
    """FELAD, against FLAD at the same dims."""

    flad: Method

    def __call__(self, statistics: Statistics) -> Gap:
        dims = jnp.array(self.method.dims)
        criterion, solution = search(self.method, statistics, dims, None, polish=0)
        bases = _bases(criterion, solution)
        wider = search(self.flad, statistics, dims, None, polish=0, extra=_stacked(bases))[1]
        return Gap(solution.value - wider.value, bases)


class WithoutLevel(Contrast):
    """Bases with one row of zeros, against free ones."""

    dropped: tuple[Float[AnyArray, " _p"], ...]  # One at that level, and zero elsewhere

    def __call__(self, statistics: Statistics) -> Gap:
        dims, target = jnp.array(self.method.dims), statistics.target

        def solve(previous: Matrices, imposed: Scalar) -> tuple[Matrices, Gap]:
            # The bases stay inside the support, so a smaller support is the restriction.
            pairs = zip(self.dropped, target.support.projectors, strict=True)
            projectors = tuple((1 - imposed * row)[:, None] * projector for row, projector in pairs)
            narrowed = eqx.tree_at(lambda s: s.target.support.projectors, statistics, projectors)
            found = search(self.method, narrowed, dims, None, polish=0, extra=_stacked(previous))
            return _bases(*found), Gap(found[1].value, _bases(*found))

        # A scan compiles the search once. The free fit also starts from the restricted one.
        first = arbitrary_bases(target, self.method.dims)
        values, bases = jax.lax.scan(solve, first, jnp.array([1, 0], first[0].dtype))[1]
        return Gap(values[0] - values[1], tuple(basis[0] for basis in bases))


def _stacked(bases: Matrices) -> Starts:
    return tuple(basis[None] for basis in bases)


def _bases(criterion: Criterion, solution: Solution) -> Matrices:
    return tuple(map(orthonormal, criterion.coordinates.bases(solution.point)))


@compiled
def observe(
    contrast: Contrast, survey: Survey, intensity: Scalar | None
) -> tuple[Scalar, NullModel]:
    """The statistic of the data, and the model fitted under the null hypothesis."""
    statistics = Statistics(survey.form, survey.target, intensity, survey.sample)
    gap = contrast(statistics)
    envelope = isinstance(contrast.method, FELAD)
    return _statistic(gap, statistics), null_model(statistics, gap.bases, envelope)


def _statistic(gap: Gap, statistics: Statistics) -> Scalar:
    return finite_or_nan(statistics.form.counts.sum() * jnp.maximum(gap.value, 0))


class NullReplicate(Task):
    contrast: Contrast
    null: NullModel
    refit: FoldingRefit
    shuffle: Shuffle

    def __call__(self, key: PRNGKeyArray) -> Scalar:
        sample = self.null.draw(self.refit.sample, self.shuffle, key)
        # The refit's own choice of form counts on rows that all replicates share.
        form = as_rows(sample) if is_wide(*sample.rows.shape) else as_moments(sample)
        target, intensity = self.refit.target, self.refit.intensity
        if intensity is not None:  # Otherwise the target only preconditions.
            target = separable_target(form, target.support)
        statistics = Statistics(form, target, intensity, sample)
        return _statistic(self.contrast(statistics), statistics)

    def working_bytes(self) -> int:
        rows, n_classes = self.refit.sample.rows, self.refit.sample.response.n_classes
        entries = (n_classes + 2) * len(rows) * (rows.shape[1] + math.prod(self.refit.method.dims))
        return self.refit.working_bytes() + entries * rows.dtype.itemsize
