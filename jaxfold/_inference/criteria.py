"""The rules that choose among fitted candidates. Model 0 is always the one without signal."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from .._folding.method import Method
from .._folding.refit import FoldingRefit
from .._folding.result import FoldingFit
from .._folding.statistics import Survey
from .._resampling.batches import Task
from .contrasts import AgainstFull, NullReplicate, observe
from .cross_validation import cross_validate
from .grid import Candidate, resized, snug_dims
from .prediction_loss import Losses
from .shuffles import plan_shuffle
from .stability import resample_candidates
from .study import Study
from .verdict import p_value

Column = Float[np.ndarray, " models"]

_STANDARD_ERRORS = 2  # That a larger model must gain in held-out loss
_STABILITY_MARGIN = 0.05
_ROUNDING = 1e-6  # Useless candidates tie with no signal, up to this and with no error.


class Likelihoods(NamedTuple):
    values: Column  # NaN where not valid
    n_parameters: np.ndarray


class Grid(NamedTuple):
    method: Method  # At the largest dims
    study: Study
    survey: Survey
    fits: dict[Candidate, FoldingFit]
    likelihoods: Likelihoods | None

    @property
    def by_size(self) -> list[int]:
        """The candidates from the simplest up, as model numbers."""
        ranks = np.asarray(self.survey.target.support.ranks)
        sizes = [(0, 0)] + [(math.prod(d), np.dot(d, ranks - d)) for d in self.fits]
        return sorted(range(1, len(sizes)), key=sizes.__getitem__)


class Choice(NamedTuple):
    best: int  # Never 0
    has_signal: bool
    scores: Column
    details: dict[str, Column]
    rule: str


def likelihoods_of(fits: list[FoldingFit]) -> Likelihoods | None:
    if fits[0].log_likelihood is None:
        return None
    valid = np.array([fit.shrinkage == 0 for fit in fits])
    values = np.where(valid, np.array([fit.log_likelihood for fit in fits]), np.nan)
    # The log-likelihood is linear in the objective, which is zero without signal.
    nulls = values + np.array([fit.n_samples * fit.objective / 2 for fit in fits])
    cells = math.prod(fits[0].ranks.tolist())
    counts = [cells * (cells + 3) // 2, *(fit.n_parameters for fit in fits)]
    return Likelihoods(np.array([np.fmax.reduce(nulls), *values]), np.array(counts))


def by_information(grid: Grid, criterion: str) -> Choice:
    assert grid.likelihoods is not None
    values, counts = grid.likelihoods
    cost = 2 if criterion == "aic" else math.log(np.asarray(grid.survey.form.counts).sum())
    scores = cost * counts - 2 * values
    best = _lowest(scores)
    rule = (
        f"The lowest {criterion.upper()} wins. It assumes normal classes: heavy tails favour "
        'larger dims, which criterion="cv" resists.'
    )
    return Choice(best, scores[best] < scores[0], scores, {}, rule)


def by_tests(grid: Grid, alpha: float, run: Callable[[Task], Any]) -> Choice:
    assert grid.likelihoods is not None
    (values, counts), survey, fits = grid.likelihoods, grid.survey, list(grid.fits.values())
    assert survey.sample is not None
    models = [(0,) * len(grid.method.dims), *grid.fits]
    order = [int(m) for m in np.lexsort((-values, counts)) if np.isfinite(values[m])]
    shuffle = plan_shuffle(grid.study.inputs.response, grid.study.groups)
    statistics, p_values = np.full((2, len(models)), np.nan)
    for model in order:
        if models[model] == tuple(fits[0].ranks.tolist()):  # This is the full model.
            statistics[model], p_values[model] = 0, 1
            break
        size = snug_dims(models[model], grid.method.dims)
        snug = dataclasses.replace(grid.method, dims=size)
        contrast = AgainstFull(snug, np.array(models[model], np.int32))
        statistics[model], null = observe(contrast, survey, None)
        reference = resized(fits[0].bases, size)
        refit = FoldingRefit(snug, survey.sample, survey.target, None, reference, False)
        replicates = run(NullReplicate(contrast, null, refit, shuffle))
        p_values[model] = p_value(statistics[model], replicates, fits[0].n_samples)
        if model and p_values[model] > alpha:
            break
    rule = (
        "Each model is tested against the full one, in order of parameter count (ties: higher "
        f"likelihood first). The first that is not rejected at {alpha:g} wins; later ones are not "
        "tested."
    )
    best = int(np.argmax(p_values[1:] > alpha)) + 1
    if not p_values[best] > alpha:
        best, rule = _lowest(-values), f"{rule} All were rejected, so the likeliest is shown."
    return Choice(best, p_values[0] <= alpha, p_values, {"statistic": statistics}, rule)


def by_cross_validation(grid: Grid, folds: int, key: PRNGKeyArray) -> Choice:
    losses = cross_validate(grid.method, grid.study, list(grid.fits), folds, key)
    scores = losses.means()
    errors = losses.errors_against(lowest := _lowest(scores))
    close = _close_to(losses, lowest)
    best = next(m for m in grid.by_size if close[m])
    rule = (
        f"{folds}-fold cross-validation. The smallest dims win whose loss is within "
        f"{_STANDARD_ERRORS} standard errors of the lowest; the errors are those of the difference."
    )
    return Choice(best, not close[0], scores, {"std. error": errors}, rule)


def by_stability(grid: Grid, run: Callable[[Task], Any]) -> Choice:
    moved, losses = resample_candidates(grid.method, grid.study, grid.survey, grid.fits, run)
    means, instability = losses.means(), np.append(0, moved)
    lowest = _lowest(means)
    gain = means[0] - means[lowest]
    scores = instability + ((means - means[lowest]) / gain if gain > _ROUNDING else 0)
    best = next(m for m in grid.by_size if scores[m] <= scores[_lowest(scores)] + _STABILITY_MARGIN)
    rule = (
        "The score is the subspace's instability under the bootstrap, plus the share of the best "
        f"out-of-bag gain that it misses. The smallest dims within {_STABILITY_MARGIN} of the "
        "lowest win."
    )
    details = {"instability": instability, "out-of-bag loss": means}
    return Choice(best, not _close_to(losses, lowest)[0], scores, details, rule)


def _close_to(losses: Losses, model: int) -> np.ndarray:
    """Which models predict no worse than this one, as far as the data can tell."""
    means = losses.means()
    return means - means[model] <= _STANDARD_ERRORS * losses.errors_against(model) + _ROUNDING


def _lowest(scores: Column) -> int:
    if np.isnan(scores[1:]).all():
        raise ValueError(
            "Every candidate failed, on the data or on its resamples. Give the model more "
            "shrinkage or fewer slices, or merge rare classes."
        )
    return 1 + int(np.nanargmin(scores[1:]))
