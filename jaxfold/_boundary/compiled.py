"""`jax.jit` for the large programs that the boundary launches."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from .._compiler import OPTIONS, on_cpu, with_options
from .precision import under_transformation

Result = TypeVar("Result")


def compiled(
    function: Callable[..., Result], is_brief: Callable[..., bool] | None = None, **settings: Any
) -> Callable[..., Result]:
    """Only an outermost `jit` may carry compiler options, so a traced call goes without them.

    Arguments for which `is_brief` holds get unoptimised code, which compiles in half the time.
    """
    nested = jax.jit(function, **settings)
    optimised, unoptimised = (
        jax.jit(function, compiler_options=options, **settings)
        for options in (OPTIONS, {**OPTIONS, "xla_backend_optimization_level": 0})
    )

    @functools.wraps(function)
    def call(*args: Any) -> Result:
        if under_transformation():
            return nested(*args)
        with with_options(True):
            return (unoptimised if is_brief and on_cpu() and is_brief(*args) else optimised)(*args)

    return call
