"""The L-BFGS inverse Hessian, in a form with no loop over its pairs.

With steps S, gradient changes Y and R the upper triangle of SY', the two-loop recursion only ever
applies R⁻¹S. Keeping that product up to date makes the recursion four matrix-vector products, and
makes the order of the stored pairs irrelevant.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Vector = Float[Array, " size"]


class Memory(NamedTuple):
    solved_steps: Float[Array, "pairs size"]  # R⁻¹S
    changes: Float[Array, "pairs size"]  # Y
    curvatures: Float[Array, " pairs"]  # diag(SY')


def empty_memory(pairs: int, like: Vector) -> Memory:
    zeros = jnp.zeros((pairs, like.size), like.dtype)
    return Memory(zeros, zeros, zeros[:, 0])


def remember(
    memory: Memory, step: Vector, change: Vector, usable: Bool[Array, ""], trip: Int[Array, ""]
) -> Memory:
    """Replace the oldest pair. An unusable pair is stored as zeros, which have no effect."""
    step, change = jnp.where(usable, step, 0), jnp.where(usable, change, 0)
    curvature = jnp.sum(step * change)
    scaled = step * (1 / jnp.where(usable, curvature, 1))
    solved = memory.solved_steps - _dots(memory.solved_steps, change)[:, None] * scaled[None]
    pairs = len(memory.curvatures)
    oldest = jnp.arange(pairs, dtype=trip.dtype) == trip % pairs
    return Memory(
        jnp.where(oldest[:, None], scaled[None], solved),
        jnp.where(oldest[:, None], change[None], memory.changes),
        jnp.where(oldest, curvature, memory.curvatures),
    )


def solve(memory: Memory, gradient: Vector, initial: Callable[[Vector], Vector]) -> Vector:
    """The inverse Hessian times `gradient`, built on the `initial` one."""
    first = _dots(memory.solved_steps, gradient)
    guess = initial(gradient - _combine(first, memory.changes))
    second = memory.curvatures * first - _dots(memory.changes, guess)
    return guess + _combine(second, memory.solved_steps)


def _dots(rows: Float[Array, "pairs size"], vector: Vector) -> Float[Array, " pairs"]:
    return jnp.sum(rows * vector[None], axis=1)


def _combine(weights: Float[Array, " pairs"], rows: Float[Array, "pairs size"]) -> Vector:
    return jnp.sum(weights[:, None] * rows, axis=0)
