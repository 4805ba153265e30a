"""Derivatives of an optimum, from its optimality condition instead of from the search."""

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg

from .._types import Matrices
from .criterion import Criterion, Scalar
from .curvature import soften, softness_of
from .grassmann import Stacked, horizontal, stack, unstack

_Optimum = tuple[Matrices, Scalar]


def solve_hessian(criterion: Criterion, optimum: Matrices, right: Matrices) -> Matrices:
    """H⁻¹ `right`, for the Hessian among the directions that change the spans."""
    shapes, point = [basis.shape for basis in optimum], stack(optimum)
    _, hessian_times = jax.linearize(jax.grad(criterion), optimum)
    softness = softness_of(criterion.evaluate(optimum)[1])

    def project(direction: Stacked) -> Stacked:
        return horizontal(point, direction)

    def operator(direction: Stacked) -> Stacked:
        return project(stack(hessian_times(unstack(project(direction), shapes))))

    def precondition(residual: Stacked) -> Stacked:
        return project(soften(softness, project(residual)))

    tolerance = float(jnp.finfo(point.dtype).eps) ** (2 / 3)

    def solve(_: object, residual: Stacked) -> Stacked:
        return cg(operator, residual, tol=tolerance, M=precondition)[0]

    # `cg` alone cannot be transposed under `jit`, where its first guess seems to depend on `right`.
    solution = jax.lax.custom_linear_solve(operator, project(stack(right)), solve, symmetric=True)
    # Projecting the answer too keeps the transposed system consistent in reverse mode.
    return unstack(project(solution), shapes)


@jax.custom_jvp
def as_optimum(criterion: Criterion, point: Matrices, value: Scalar) -> _Optimum:
    """`point` and `value` unchanged, with the derivatives that they have as a minimum."""
    return point, value


@as_optimum.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[_Optimum, _Optimum]:
    criterion, point, value = primals
    _, (value_change, gradient_change) = jax.jvp(
        lambda moved: jax.value_and_grad(moved)(point), (criterion,), tangents[:1]
    )
    step = solve_hessian(criterion, point, gradient_change)
    return (point, value), (tuple(-part for part in step), value_change)
