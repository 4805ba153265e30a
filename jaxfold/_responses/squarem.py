"""SQUAREM (Varadhan and Roland): extrapolation of a monotone fixed-point iteration."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from .._algebra.tensor import matmul
from .._status import Status

Point = PyTree[Float[Array, "_rows _columns"]]

_RUNNING = -1
_GROWTH = 4.0
_ALIGNED = 0.8


class Step(NamedTuple):
    """One application of the map."""

    point: Point  # the image
    objective: Float[Array, ""]  # at the argument; the map never raises it
    rounding: Float[Array, ""]  # how much of the objective is noise
    change: Float[Array, ""]  # at most 1 once converged; NaN if the step failed
    metric: Point  # left factors that make differences of points free of units


class Solution(NamedTuple):
    point: Any
    status: Int[Array, ""]
    n_iterations: Int[Array, ""]


class _State(NamedTuple):
    point: Point
    previous: Point
    countdown: Int[Array, ""]  # steps to take before the one that ends in a jump
    on_trial: Bool[Array, ""]  # whether the last jump may still be undone
    fallback: Point  # where the iteration would be without it
    target: Float[Array, ""]  # the objective that it must beat
    reach: Float[Array, ""]  # the longest jump allowed
    status: Int[Array, ""]
    n_iterations: Int[Array, ""]


def accelerate(step: Callable[[Point], Step], start: Point, max_iterations: int) -> Solution:
    """Alternate plain steps with jumps, and undo a jump that raises the objective.

    A long jump leaves the floor of a curved valley, so it is judged only after a few plain steps.
    Each trip of the loop takes one step, so that the map is compiled once.
    """

    def trip(state: _State) -> _State:
        taken = step(state.point)
        n_iterations = state.n_iterations + 1
        finite = jnp.isfinite(taken.change) & jnp.isfinite(taken.objective)
        sound = finite & (~state.on_trial | (taken.objective <= state.target + taken.rounding))
        status = jnp.where(n_iterations < max_iterations, _RUNNING, int(Status.MAX_ITERATIONS))
        status = jnp.where(sound & (taken.change <= 1), int(Status.CONVERGED), status)
        status = jnp.where(~finite & ~state.on_trial, int(Status.NOT_FINITE), status)

        due, running = state.countdown == 0, status == _RUNNING
        undone = state.on_trial & ~sound & (due | ~finite | ~running)
        jumping = due & sound & running
        jump, length = _extrapolate(state.previous, state.point, taken, state.reach)
        reach = jnp.where(jumping & (length >= state.reach), _GROWTH * state.reach, state.reach)
        rest = 2 + jnp.log(jnp.maximum(1, length / _GROWTH)).astype(jnp.int32)
        return _State(
            point=_choose(jumping, jump, _choose(undone, state.fallback, taken.point)),
            previous=state.point,
            countdown=jnp.where(jumping, rest, jnp.where(undone, 1, state.countdown - 1)),
            on_trial=jumping | (state.on_trial & ~undone),
            fallback=_choose(jumping, taken.point, state.fallback),
            target=jnp.where(jumping, taken.objective, state.target),
            reach=jnp.where(undone, jnp.maximum(1, reach / _GROWTH**2), reach),
            status=status.astype(jnp.int32),
            n_iterations=n_iterations,
        )

    one = jnp.ones((), jax.tree.leaves(start)[0].dtype)
    first = _State(
        point=start,
        previous=start,
        countdown=jnp.int32(1),
        on_trial=jnp.asarray(False),
        fallback=start,
        target=one,
        reach=one,
        status=jnp.int32(_RUNNING),
        n_iterations=jnp.int32(0),
    )
    last = jax.lax.while_loop(lambda state: state.status == _RUNNING, trip, first)
    return Solution(last.point, last.status, last.n_iterations)


def _extrapolate(first: Point, second: Point, taken: Step, reach: Array) -> tuple[Point, Array]:
    velocity = jax.tree.map(jnp.subtract, second, first)
    bend = jax.tree.map(lambda c, b, v: c - b - v, taken.point, second, velocity)

    def unitless(direction: Point) -> Array:
        scaled = jax.tree.leaves(jax.tree.map(matmul, taken.metric, direction))
        return jnp.concatenate([leaf.ravel() for leaf in scaled])

    v, b = unitless(velocity), unitless(bend)
    usual, cautious = jnp.sqrt(jnp.sum(v * v) / jnp.sum(b * b)), -jnp.sum(v * b) / jnp.sum(b * b)
    # When fast and slow directions are mixed, the usual length keeps exciting the fast ones, and
    # the iteration crawls. The cautious one removes them, which clears the way for a long jump.
    length = jnp.where(jnp.abs(cautious) > _ALIGNED * usual, usual, cautious)
    length = jnp.fmin(jnp.fmax(length, 1), reach)
    jump = jax.tree.map(lambda a, v, b: a + 2 * length * v + length**2 * b, first, velocity, bend)
    return jump, length


def _choose(condition: Array, if_true: Point, if_false: Point) -> Point:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
