"""Maximum likelihood for both models, as one pure function."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int

from .._algebra.definite import diagonal, identity_like
from .._algebra.orders import differentiable_up_to
from .._algebra.tensor import outer
from .._status import Status
from .._types import Matrices
from .distributions import LOG_TWO_PI
from .em import em_step
from .expectation import Responses
from .frames import settle_on_boundary
from .implicit import as_optimum, constant_unless, with_derivatives_of
from .least_squares import ordinary, solve_coefficients
from .pooled import PooledResponses, pooling_pays
from .problem import Coefficients, Factors, Layout, Settings, orthonormalise
from .roots import upper_inverse
from .rows import MixedRows, RowResponses
from .squarem import accelerate
from .stacks import Tensors, expand, is_shared, products, squares, total


class Estimate(NamedTuple):
    """A fit in the user's coordinates."""

    coefficients: Coefficients
    random_covariances: Matrices
    noise_covariances: Matrices
    random_effects: Tensors | None
    log_likelihood: Float[Array, ""]
    at_boundary: Bool[Array, ""]
    status: Int[Array, ""]
    n_iterations: Int[Array, ""]


def estimate(Y: Tensors, layout: Layout, settings: Settings) -> Estimate:
    """Search on constants, then attach the derivatives of the optimum that was found."""
    constant_Y, constant_layout = stop_gradient((Y, layout))
    standard, _ = orthonormalise(constant_layout)
    # With the ordinary least squares fit removed, a large mean costs no precision later on.
    offset = _ordinary_coefficients(standard, constant_Y)
    centred = constant_Y - standard.mean(offset)
    responses = _as_responses(standard, centred, differentiable=False)
    step = functools.partial(em_step, responses, settings)
    found = accelerate(step, _start(responses, Y.shape[1:]), settings.max_iterations)
    tolerance = settings.tolerance_in(Y.dtype)
    factors, frames, at_boundary = settle_on_boundary(standard, found.point, tolerance)
    failed = (found.status == Status.NOT_FINITE) | _is_rounding(factors, standard, offset)

    # The same again on live values. The compiler drops whatever is not differentiated.
    refusal = "A fit to tensor responses has first derivatives only."
    Y, layout = differentiable_up_to(1, refusal, constant_unless(~failed, (Y, layout)))
    standard, basis = orthonormalise(layout)
    centred = Y - standard.mean(offset)
    responses = with_derivatives_of(
        _as_responses(standard, centred, differentiable=True), responses
    )
    factors = as_optimum(settings, responses, factors, frames)
    coefficients = responses.coefficients(factors)
    roots, effects = products(basis.random, factors.roots), None
    if layout.random is not None:
        residuals = centred - standard.mean(coefficients)
        effects = expand(MixedRows.of(standard, factors, residuals).effects, roots)
    deviance = responses.expectation(factors).deviance() + layout.count * Y[0].size * LOG_TWO_PI
    values = (
        basis.restore(offset + coefficients),
        _scale_in_first(squares(roots)),
        _scale_in_first(_noise_covariances(factors)),
        effects,
        -deviance / 2,
    )
    failed |= ~jnp.all(jnp.isfinite(coefficients))
    return Estimate(
        *jax.tree.map(lambda leaf: jnp.where(failed, jnp.nan, leaf), values),
        at_boundary=at_boundary & ~failed,
        status=jax.lax.select(failed, jnp.int32(Status.NOT_FINITE), found.status),
        n_iterations=found.n_iterations,
    )


def working_entries(layout: Layout, shape: tuple[int, ...]) -> int:
    """Roughly how many numbers a fit holds at once."""
    n, p = len(layout.weights), math.prod(shape)
    entries = 3 * n * p + 3 * p * p if pooling_pays(layout, shape) else 6 * n * p
    entries += 12 * sum(size**2 for size in shape)
    if layout.is_common:
        return entries + (0 if layout.fixed is None else 4 * layout.core_size() ** 2)
    designs = (*(layout.fixed or ()), *(layout.random or ()))
    return entries + 4 * sum(stack.size for stack in designs)


def _as_responses(layout: Layout, Y: Tensors, differentiable: bool) -> Responses:
    if pooling_pays(layout, Y.shape[1:]):
        return PooledResponses.of(layout, Y, differentiable)
    return RowResponses(layout, Y)


def _ordinary_coefficients(layout: Layout, Y: Tensors) -> Coefficients:
    if is_shared(layout.fixed):
        return layout.project(Y)
    return solve_coefficients(*ordinary(layout, Y.shape[1:]), Y)


def _start(responses: Responses, shape: tuple[int, ...]) -> Factors:
    """Spherical noise and random effects, each with the residual variance."""
    scale = jnp.sqrt(responses.mean_square())

    def spherical(sizes: list[int], first: Array) -> Matrices:
        identities = [jnp.eye(size, dtype=scale.dtype) for size in sizes]
        return tuple(eye * first if mode == 0 else eye for mode, eye in enumerate(identities))

    core = [stack.shape[-1] for stack in responses.layout.random or ()]
    return Factors(spherical(list(shape), 1 / scale), spherical(core, scale))


def _noise_covariances(factors: Factors) -> Matrices:
    return squares([upper_inverse(whitener).T for whitener in factors.whiteners])


def _is_rounding(factors: Factors, layout: Layout, coefficients: Coefficients) -> Bool[Array, ""]:
    """Whether some cell's fitted noise is only the rounding error of its mean."""
    variances = outer([diagonal(covariance) for covariance in _noise_covariances(factors)])
    if is_shared(layout.fixed):
        sizes = jnp.sum(expand(coefficients, layout.fixed or ()) ** 2, axis=0)
    else:
        sizes = total(layout.weights, layout.mean(coefficients) ** 2)
    return ~jnp.all(layout.count * variances > (8 * jnp.finfo(sizes.dtype).eps) ** 2 * sizes)


def _scale_in_first(covariances: Matrices) -> Matrices:
    """Modes 2 onward get mean diagonal 1. If the product is zero, they become the identity."""
    if not covariances:
        return ()
    first, later = covariances[0], []
    for covariance in covariances[1:]:
        size = jnp.mean(diagonal(covariance))
        first *= size
        scaled = covariance / jnp.where(size > 0, size, 1)
        later.append(jnp.where(size > 0, scaled, identity_like(covariance)))
    return (first, *later)
