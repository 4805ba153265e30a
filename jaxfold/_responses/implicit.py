"""Derivatives of the maximum likelihood covariances, from the condition that the score is zero."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Float, PyTree

from .._algebra.tensor import matmul, outer
from .expectation import Responses
from .frames import Frame
from .problem import Factors, Settings
from .stacks import flat


def constant_unless(live: Bool[Array, ""], tree: PyTree) -> PyTree:
    """The tree, cut off from derivatives unless `live`.

    Under `vmap`, this keeps the NaN of a failed lane out of the gradient of a shared argument.
    """
    return jax.tree.map(lambda leaf: jnp.where(live, leaf, jax.lax.stop_gradient(leaf)), tree)


@jax.custom_jvp
def with_derivatives_of(live: PyTree, values: PyTree) -> PyTree:
    """`values`, which equal `live` and were already computed, with the derivatives of `live`."""
    # A custom derivative must be batched like its value. The compiler drops the selection.
    return jax.tree.map(lambda unused, value: jnp.where(False, unused, value), live, values)


with_derivatives_of.defjvp(lambda primals, tangents: (with_derivatives_of(*primals), tangents[0]))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_optimum(
    settings: Settings, responses: Responses, factors: Factors, frames: list[Frame]
) -> Factors:
    """The factors, which maximise the likelihood, as a differentiable function of the data."""
    return factors


@as_optimum.defjvp
def _as_optimum_jvp(settings: Settings, primals: Any, tangents: Any) -> tuple[Factors, Factors]:
    responses, factors, frames = primals
    count = jax.lax.stop_gradient(responses.layout.count)
    displacement = functools.partial(_displacement, settings, factors, frames, count)
    origin = jax.tree.map(jnp.zeros_like, factors)

    def score(coordinates: Factors, responses: Responses) -> Factors:
        def deviance(coordinates: Factors) -> Float[Array, ""]:
            moved = jax.tree.map(jnp.add, factors, displacement(coordinates))
            return responses.expectation(moved).deviance()

        return jax.grad(deviance)(coordinates)

    _, push = jax.jvp(functools.partial(score, origin), (responses,), (tangents[0],))
    _, hessian = jax.linearize(lambda coordinates: score(coordinates, responses), origin)
    solver = functools.partial(
        cg,
        tol=max(settings.tolerance, float(jnp.finfo(count.dtype).eps) ** 0.5 / 8),
        maxiter=50 + sum(leaf.size for leaf in jax.tree.leaves(origin)),
    )
    # `cg` alone cannot be transposed, which reverse mode needs.
    shift = jax.lax.custom_linear_solve(hessian, push, lambda a, b: solver(a, b)[0], symmetric=True)
    optimum = as_optimum(settings, responses, factors, frames)
    return optimum, displacement(jax.tree.map(jnp.negative, shift))


def _displacement(
    settings: Settings,
    factors: Factors,
    frames: list[Frame],
    count: Float[Array, ""],
    coordinates: Factors,
) -> Factors:
    """A linear chart around the factors, in which the Hessian is near the identity.

    It spans only identified directions: no rotation of a root, and no trade of scale between modes.
    """
    cells = count * math.prod(map(len, factors.whiteners))
    whiteners, roots = [], []
    for mode, (whitener, kind) in enumerate(zip(factors.whiteners, settings.noise, strict=True)):
        size, delta = len(whitener), coordinates.whiteners[mode]
        identity = np.eye(size, dtype=delta.dtype)
        if kind == "isotropic":
            delta = identity * delta[0, 0] / math.sqrt(size)
        free = _free_entries(size, mode, diagonal_weight=0.5**0.5, dtype=delta.dtype)
        if kind != "full":
            free = free * identity * (kind == "diagonal" or mode == 0)
        whiteners.append(matmul(whitener, delta * free) * jnp.sqrt(size / cells))

    ratios = outer([frame.ratios for frame in frames]) if frames else None
    for mode, frame in enumerate(frames):
        assert ratios is not None
        others = outer([f.ratios if f is not frame else jnp.ones_like(f.ratios) for f in frames])
        curvature = count * jnp.sum(flat(jnp.moveaxis(others / (1 + ratios), mode, 0)), axis=1)
        curvature = curvature[:, None] + curvature[None]
        delta = coordinates.roots[mode] / jnp.sqrt(jnp.where(curvature > 0, curvature, jnp.inf))
        delta *= _free_entries(len(delta), mode, diagonal_weight=0.5, dtype=delta.dtype)
        roots.append(matmul(frame.axes, delta + delta.T))
    return Factors(tuple(whiteners), tuple(roots))


def _free_entries(size: int, mode: int, diagonal_weight: float, dtype: np.dtype) -> np.ndarray:
    """The upper triangle. Holding one entry of each later mode fixes that mode's scale."""
    free = np.triu(np.ones((size, size), dtype))
    np.fill_diagonal(free, diagonal_weight)
    free[0, 0] *= mode == 0
    return free
