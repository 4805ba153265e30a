"""The permutation test of whether X says anything about y."""

import dataclasses

import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from .._boundary.arrays import as_count
from .._boundary.compiled import compiled
from .._boundary.precision import precision_of
from .._boundary.resampling import as_key
from .._folding.estimate import search
from .._folding.method import Method
from .._folding.model import FoldingModel
from .._folding.refit import FoldingRefit, refit_of
from .._folding.statistics import Statistics, Survey
from .._manifold.criterion import Criterion, Scalar
from .._manifold.grassmann import orthonormal
from .._resampling.batches import Task, run_replicates
from .._types import Data, Matrices
from .shuffles import Shuffle, plan_shuffle
from .study import require_folding_model, study_of_repeated_rows
from .verdict import HypothesisTest, finite_or_nan, p_value


def permutation_test(
    model: FoldingModel,
    X: Data,
    y: Data,
    *,
    replicates: int,
    key: PRNGKeyArray,
    weights: Data = None,
    groups: Data = None,
    mesh: Mesh | None = None,
    progress: bool = True,
) -> HypothesisTest:
    """Test whether X and y are independent, by fitting `model` to shuffles of y.

    The statistic is n times what the fitted bases gain in the criterion over no bases at all. Each
    shuffle gets the same search as the data, so the test is exact for any method and shrinkage.
    That search is one round, unless the model sets `n_starts`: pure noise has endless local optima.

    Args:
        model: Any folding model.
        X, y: As `model.fit` takes them.
        replicates: How many shuffles. Shuffle b depends on `key` and b alone.
        key: A JAX key.
        weights: Row frequencies, in whole numbers.
        groups: A label for each row. If y is constant in each group, whole groups trade their
            responses. Otherwise groups of equal size do, and y is also shuffled inside each.
        mesh: Devices to spread the replicates over. The answers do not depend on it.
        progress: Show a progress bar once a run has taken two seconds.
    """
    require_folding_model(model, "permutation_test")
    replicates, key = as_count(replicates, "replicates"), as_key(key)
    model = dataclasses.replace(model, n_starts=model.n_starts or model.default_starts)
    with precision_of(X, y, weights) as precision:
        study = study_of_repeated_rows(model, X, y, weights, groups, precision)
        shuffle = plan_shuffle(study.inputs.response, study.groups)
        fit, survey = study.fit(model)
        task = _Permutation(refit_of(model, survey, fit, from_fit=False), shuffle)
        statistic = _observed(model, survey, fit.shrinkage, fit.bases)
        null = run_replicates(task, key, range(replicates), mesh=mesh, progress=progress)
        p = p_value(statistic, null, fit.n_samples)
        return precision.export(
            HypothesisTest(fit, statistic, p, null, None, "y is independent of X")
        )


class _Permutation(Task):
    refit: FoldingRefit
    shuffle: Shuffle

    def __call__(self, key: PRNGKeyArray) -> Scalar:
        method, sample = self.refit.method, self.refit.sample
        shuffled = dataclasses.replace(sample, response=self.shuffle(sample.response, key))
        statistics = self.refit.statistics(shuffled)
        criterion, solution = search(method, statistics, jnp.array(method.dims), None, polish=0)
        return _gain(method, statistics, criterion, solution.value)

    def working_bytes(self) -> int:
        return self.refit.working_bytes() + 32 * len(self.shuffle.units)


@compiled
def _observed(method: Method, survey: Survey, intensity: Scalar, bases: Matrices) -> Scalar:
    statistics = Statistics(survey.form, survey.target, intensity, survey.sample)
    criterion = method.criterion(statistics)
    value = criterion(tuple(map(orthonormal, criterion.coordinates.point(bases))))
    return _gain(method, statistics, criterion, value)


def _gain(method: Method, statistics: Statistics, criterion: Criterion, value: Scalar) -> Scalar:
    # Zero columns are padding, which makes this the model without bases.
    shapes = zip(statistics.form.shape, method.dims, strict=True)
    nothing = criterion(tuple(jnp.zeros(shape, value.dtype) for shape in shapes))
    return finite_or_nan(statistics.form.counts.sum() * (nothing - value))
