"""Riemannian gradient steps for any Optax optimiser."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import optax
from jaxtyping import PyTree

from ._algebra.definite import symmetric
from ._algebra.tensor import matmul
from ._manifold.grassmann import Basis, orthonormal
from .nn import Fold

__all__ = ["riemannian"]


def riemannian(
    optimizer: optax.GradientTransformation, where: Callable[[PyTree], PyTree] | None = None
) -> optax.GradientTransformationExtraArgs:
    """Wrap an optimiser so that its updates keep the bases orthonormal.

    Every other parameter gets the plain optimiser's update. Put the wrapper outermost, with any
    schedule, clipping or weight decay inside it, and pass the parameters to `update`.

    Args:
        optimizer: Any Optax optimiser.
        where: Picks the bases out of the parameters, as in `eqx.tree_at`. By default they are
            those of every `Fold` layer. If the parameters are the bases, use `lambda bases: bases`.
    """
    inner = optax.with_extra_args_support(optimizer)

    def bases_in(tree: PyTree) -> list[Any]:
        return jax.tree.leaves((where or _fold_layers)(tree))

    def on_bases(function: Callable[[Basis, Basis], Basis], params: PyTree, tree: PyTree) -> PyTree:
        pairs = zip(bases_in(params), bases_in(tree), strict=True)
        return eqx.tree_at(bases_in, tree, [function(*pair) for pair in pairs])

    def init(params: PyTree) -> optax.OptState:
        shapes = [basis.shape for basis in bases_in(params)]
        if not shapes or any(len(shape) != 2 or shape[1] > shape[0] for shape in shapes):
            raise ValueError(
                f"riemannian needs bases of shape (p, d) with d ≤ p, but found {shapes}. "
                "Use a Fold layer, or pick the bases out of the parameters with where=."
            )
        return inner.init(params)

    def update(
        updates: PyTree, state: optax.OptState, params: PyTree = None, **extra_args: Any
    ) -> tuple[PyTree, optax.OptState]:
        if params is None:
            raise ValueError("riemannian needs the parameters: call update(grads, state, params).")
        steps, state = inner.update(
            on_bases(_tangent, params, updates), state, params, **extra_args
        )
        return on_bases(_retracted, params, steps), state

    return optax.GradientTransformationExtraArgs(init, update)


def _fold_layers(tree: PyTree) -> list[Fold]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Fold))
    return [node for node in nodes if isinstance(node, Fold)]


def _tangent(basis: Basis, direction: Basis) -> Basis:
    """On the Stiefel manifold: rotations inside the span stay, since later layers can see them."""
    overlap = matmul(basis.T, direction)
    return direction - matmul(basis, symmetric(overlap))


def _retracted(basis: Basis, step: Basis) -> Basis:
    return orthonormal(basis + _tangent(basis, step)) - basis
