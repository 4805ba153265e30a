"""Refuse derivatives of an order that a hand-written rule would get wrong."""

import functools
from typing import Any

import jax
from jaxtyping import PyTree


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def differentiable_up_to(order: int, refusal: str, tree: PyTree) -> PyTree:
    """The tree unchanged. Differentiating it more than `order` times raises `refusal`."""
    return tree


@differentiable_up_to.defjvp
def _(order: int, refusal: str, primals: Any, tangents: Any) -> tuple[PyTree, PyTree]:
    if order == 0:
        raise ValueError(refusal)
    return differentiable_up_to(order - 1, refusal, primals[0]), tangents[0]
