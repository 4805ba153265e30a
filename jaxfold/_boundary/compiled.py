"""`jax.jit` for the large programs that the boundary launches."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from .precision import under_transformation

Result = TypeVar("Result")

# XLA refuses an option that it does not know, so each goes only to versions where it was measured.
_OPTIONS_BY_VERSION: dict[tuple[int, ...], dict[str, Any]] = {
    # The older CPU code generator compiles these programs a third faster, and they run as fast.
    (0, 9): {"xla_cpu_use_fusion_emitters": False},
    # Sums over a few numbers would each become a library call, which triples a small bootstrap.
    (0, 12): {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"},
}
_OPTIONS = _OPTIONS_BY_VERSION.get(jax.__version_info__[:2])


def compiled(function: Callable[..., Result], **settings: Any) -> Callable[..., Result]:
    """Only an outermost `jit` may carry compiler options, so a traced call goes without them."""
    nested = jax.jit(function, **settings)
    outermost = jax.jit(function, compiler_options=_OPTIONS, **settings)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        return (nested if under_transformation() else outermost)(*args, **kwargs)

    return call
