"""A fit with implicit derivatives in the data and the shrinkage."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from .._manifold.grassmann import orthonormal
from .._manifold.implicit import as_optimum
from .._manifold.solver import Solution
from .._status import Status
from .._types import Matrices
from .estimate import estimate, finish, statistics_of
from .method import Method
from .result import FoldingFit
from .statistics import Survey

Surveyor = Callable[..., Survey]


@functools.partial(jax.jit, static_argnums=0)
def differentiable_estimate(
    surveyor: Surveyor,
    data: tuple[Any, ...],
    method: Method,
    init: Matrices | None,
    key: PRNGKeyArray | None,
) -> FoldingFit:
    """`estimate` on `surveyor(*data)`."""
    return _isolated(surveyor, (method, data), init, key)


def _from_data(
    surveyor: Surveyor, inputs: Any, init: Matrices | None, key: PRNGKeyArray | None
) -> FoldingFit:
    method, data = inputs
    return _from_survey(method, surveyor(*data), init, key)


_isolated = jax.custom_jvp(_from_data, nondiff_argnums=(0,))


@_isolated.defjvp
def _(surveyor: Surveyor, primals: Any, tangents: Any) -> tuple[FoldingFit, FoldingFit]:
    """In reverse mode, keep a failed lane's NaN out of data that other lanes share."""
    fit, push = jax.linearize(lambda x: _from_data(surveyor, x, *primals[1:]), primals[0])
    usable = fit.status <= Status.MAX_ITERATIONS
    changes = jax.tree.map(
        lambda t: t if t.dtype == jax.dtypes.float0 else jnp.where(usable, t, 0), tangents[0]
    )
    return fit, push(changes)


@jax.custom_jvp
def _from_survey(
    method: Method, survey: Survey, init: Matrices | None, key: PRNGKeyArray | None
) -> FoldingFit:
    return estimate(method, survey, jnp.array(method.dims, jnp.int32), init, key)


@_from_survey.defjvp
def _(primals: Any, tangents: Any) -> tuple[FoldingFit, FoldingFit]:
    if not primals[0].differentiable:
        raise ValueError(
            f"{type(primals[0]).__name__} has no derivative: its criterion is not smooth at the "
            "optimum. Use another method, or wrap its inputs in jax.lax.stop_gradient."
        )
    # Constant to the derivative taken below, but not to a second one taken of this rule.
    fit: Any = _from_survey(*primals)

    def rebuild(method: Method, survey: Survey) -> FoldingFit:
        dims = jnp.array(method.dims, jnp.int32)
        statistics = statistics_of(method, survey, dims)
        criterion = method.criterion(statistics)
        point = tuple(map(orthonormal, criterion.coordinates.point(fit.bases)))
        point, value = as_optimum(criterion, point, criterion(point))
        solution = Solution(point, value, fit.status, fit.n_iterations)
        return finish(method, survey, statistics, dims, criterion, solution)

    return fit, jax.jvp(rebuild, primals[:2], tangents[:2])[1]
