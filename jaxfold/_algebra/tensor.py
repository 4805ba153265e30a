"""Products of tensors with one matrix a mode. The modes are always the trailing axes."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# NVIDIA cards round float32 products to TF32 unless asked not to. Asking on each product, not
# through a context, also covers derivative rules that JAX traces later.
einsum = functools.partial(jnp.einsum, precision=jax.lax.Precision.HIGHEST)
matmul = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


def multiply_mode(
    tensor: Float[Array, "..."], matrix: Float[Array, "old new"], axis: int
) -> Float[Array, "..."]:
    """Contract `axis` of the tensor with the rows of the matrix; its columns take that place."""
    product = jnp.tensordot(tensor, matrix, (axis, 0), precision=jax.lax.Precision.HIGHEST)
    return jnp.moveaxis(product, -1, axis)


def multiply_modes(
    tensor: Float[Array, "..."], matrices: Sequence[Float[Array, "_old _new"] | None]
) -> Float[Array, "..."]:
    """`vec(tensor) @ kron(*matrices)` on the trailing axes. `None` leaves a mode as it is."""
    for axis, matrix in enumerate(reversed(matrices), start=1):
        if matrix is not None:
            tensor = multiply_mode(tensor, matrix, -axis)
    return tensor


def mode_gram(
    left: Float[Array, "..."], right: Float[Array, "..."], axis: int
) -> Float[Array, "rows columns"]:
    """The product of two unfoldings along `axis`: every other axis is summed over."""
    others = [a for a in range(left.ndim) if a != axis % left.ndim]
    return jnp.tensordot(left, right, (others, others), precision=jax.lax.Precision.HIGHEST)


def kron(matrices: Sequence[Float[Array, "_rows _columns"]]) -> Float[Array, "rows columns"]:
    """The Kronecker product, first mode slowest, as C-order flattening needs."""
    return functools.reduce(jnp.kron, matrices)


def outer(vectors: Sequence[Float[Array, " _size"]]) -> Float[Array, "..."]:
    """The outer product, with one axis a vector."""
    return functools.reduce(lambda a, b: jnp.tensordot(a, b, 0, precision="highest"), vectors)
