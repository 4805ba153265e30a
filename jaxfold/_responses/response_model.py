"""What both models share: the checked way in, and refits for resampling."""

import abc
import dataclasses
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from .._algebra.lanes import lane_by_lane
from .._boundary.arrays import as_samples, as_weights, is_traced
from .._boundary.compiled import compiled
from .._boundary.coords import names_of
from .._boundary.memory import require_memory
from .._boundary.precision import Precision, precision_of
from .._model import Model, Refit, Resampling
from .._status import Status, warn_unless_converged
from .._types import AnyArray, Data
from .arguments import as_noise_kinds, covariates_for, design_for
from .distributions import draw
from .estimate import estimate, working_entries
from .identification import require_identified
from .inference import Parameters
from .problem import Designs, Layout, Settings
from .response_fit import ResponseFit
from .stacks import is_shared

_MOST_CELLS_BATCHED = 2**15


class Job(eqx.Module):
    """The checked arguments of one fit."""

    Y: Any
    covariates: Any
    weights: Any
    designs: Designs
    settings: Settings = eqx.field(static=True)
    result: type[ResponseFit] = eqx.field(static=True)

    def working_bytes(self) -> int:
        layout = jax.eval_shape(Layout.of, self.covariates, self.weights, self.designs)
        return working_entries(layout, self.Y.shape[1:]) * self.Y.dtype.itemsize


@compiled
def run(job: Job) -> ResponseFit:
    layout = Layout.of(job.covariates, job.weights, job.designs)
    found = estimate(job.Y, layout, job.settings)
    mean, coefficients = layout.mean(found.coefficients), found.coefficients
    if job.covariates is None:
        mean, coefficients = mean[0] if is_shared(layout.fixed) else mean, coefficients[0]
    return job.result._of(
        found,
        job.designs,
        coefficients=coefficients,
        mean=mean,
        log_likelihood=found.log_likelihood,
        converged=found.status == Status.CONVERGED,
        status=found.status,
        n_iterations=found.n_iterations,
        covariates=job.covariates,
        weights=job.weights,
        noise=job.settings.noise,
        names=None,
        covariate_names=None,
    )


class ResponseRefit(Refit):
    job: Job
    fitted: Parameters
    rows_are_subjects: bool = eqx.field(static=True)

    def __call__(self, weights: Float[Array, " n"]) -> tuple[PyTree[Array], Bool[Array, ""]]:
        return self._refit(weights=weights.astype(self.job.Y.dtype))

    def simulated(self, key: PRNGKeyArray) -> tuple[PyTree[Array], Bool[Array, ""]]:
        if not self.rows_are_subjects:
            raise ValueError(
                "A parametric bootstrap draws one subject a row, so weights must be 0 or 1. "
                "Repeat the rows instead, or use parametric=False."
            )
        return self._refit(Y=self.fitted.means + draw(key, len(self.job.Y), self.fitted.covariance))

    def working_bytes(self) -> int:
        return self.job.working_bytes()

    def _refit(self, **changes: Array) -> tuple[PyTree[Array], Any]:
        job = dataclasses.replace(self.job, **changes)
        # Large lanes gain nothing from batching on a CPU, and would push each other out of cache.
        if job.Y.size > _MOST_CELLS_BATCHED:
            return lane_by_lane(lambda: _estimates(job))
        return _estimates(job)


def _reweighted(job: Job, weights: Float[Array, " n"]) -> ResponseFit:
    return run(dataclasses.replace(job, weights=weights))


def _estimates(job: Job) -> tuple[PyTree[Array], Any]:
    fit = run(job)
    return fit.estimates, fit.converged


class ResponseModel(Model):
    """A Gaussian model of tensor responses."""

    noise: str | tuple[str, ...] = eqx.field(static=True)
    max_iterations: int = eqx.field(static=True)
    tolerance: float = eqx.field(static=True)

    _RESULT: ClassVar[type[ResponseFit]]

    @property
    @abc.abstractmethod
    def _designs(self) -> Designs: ...

    def __check_init__(self) -> None:
        if not (isinstance(self.tolerance, float) and 0 < self.tolerance < 1):
            raise ValueError(f"tolerance must be a number between 0 and 1, not {self.tolerance!r}.")
        per_mode = [x for x in (*self._designs, self.noise) if isinstance(x, tuple)]
        as_noise_kinds(self.noise, len(per_mode[0]) if per_mode else 1)

    def resampling(
        self, X: Data, y: Data, weights: Data, init: Any, precision: Precision
    ) -> Resampling:
        if init is not None:
            raise ValueError(f"{type(self).__name__} chooses its own start. Leave out init.")
        job = self._job(X, y, weights, precision)
        fit = self._finish(run(job), X, y, precision)
        fitted = precision.cast(fit._parameters(job.covariates, job.weights, job.designs))
        unit = weights is None or (not is_traced(weights) and np.isin(job.weights, (0, 1)).all())
        cure = (
            "Resamples may have too few distinct subjects for this model: use parametric=True, "
            "restrict the noise, use smaller designs, or raise max_iterations."
        )
        return Resampling(fit, ResponseRefit(job, fitted, bool(unit)), job.weights, None, cure)

    def reweighting(
        self, X: Data, y: Data, weights: Data, precision: Precision
    ) -> tuple[Partial, AnyArray]:
        job = self._job(X, y, weights, precision)
        self._finish(run(job), X, y, precision)
        return Partial(_reweighted, job), job.weights

    def _fit(self, Y: Data, covariates: Data, weights: Data) -> Any:
        with precision_of(Y, covariates, weights, self) as precision:
            job = self._job(Y, covariates, weights, precision)
            return self._finish(run(job), Y, covariates, precision)

    def _job(self, Y: Data, covariates: Data, weights: Data, precision: Precision) -> Job:
        Y = as_samples(Y, "Y")
        names = (self._RESULT._FIXED_NAME, "random")
        pairs = zip(self._designs, names, strict=True)
        designs = Designs(*(design_for(design, name, Y.shape, precision) for design, name in pairs))
        noise = as_noise_kinds(self.noise, Y.ndim - 1)
        job = Job(
            Y=Y.astype(precision.dtype, copy=False),
            covariates=covariates_for(covariates, Y.shape, precision),
            weights=as_weights(weights, Y.shape, precision.dtype),
            designs=designs,
            settings=Settings(noise, self.max_iterations, self.tolerance),
            result=self._RESULT,
        )
        cure = "Use fewer subjects, shorter modes or smaller designs."
        require_memory(job.working_bytes(), f"Fitting responses of shape {Y.shape}", cure)
        require_identified(Y.shape[1:], job.covariates, job.weights, designs, noise, names[0])
        return job

    def _finish(
        self, fit: ResponseFit, Y: Data, covariates: Data, precision: Precision
    ) -> ResponseFit:
        if not is_traced(fit.status):
            if int(fit.status) == Status.NOT_FINITE:
                raise ValueError(_SINGULAR)
            warn_unless_converged(type(self).__name__, int(fit.status))
        columns = names_of(covariates) if np.ndim(covariates) == 2 else None
        return dataclasses.replace(
            precision.export(fit), names=names_of(Y), covariate_names=columns and columns[0][1]
        )


_SINGULAR = (
    "The noise covariance became singular, so the likelihood has no maximum. Some level of a mode "
    "is constant or a combination of other levels (a duplicated or average-referenced channel), "
    "or there are too few subjects for this model. Drop such levels, add subjects, or use "
    "noise='diagonal' or 'isotropic'. In float32, try float64."
)
