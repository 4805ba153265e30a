"""How a CPU runs a batch of loops. An accelerator takes all the lanes at once, as `vmap` has them.

Under `vmap`, every lane of a loop waits for the slowest. Taken in turn they do not, but then each
small operation pays for its own launch, unless the whole loop is compiled into one kernel.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.core
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array

Result = TypeVar("Result")
Program = Callable[..., list[Array]]

# XLA marks its own tiniest loops like this. The mark is not public, so it is set only on versions
# where it was tested.
_ONE_KERNEL = {"xla_cpu_small_call": "true", "inlineable": "false"}
_HAS_KERNELS = jax.__version_info__[:2] in [(0, 9), (0, 11), (0, 12)]
# What such a kernel may hold: nothing that XLA would hand to a library.
_PLAIN_OPERATIONS = frozenset(
    """
    abs add add_any and argmin broadcast_in_dim concatenate convert_element_type custom_jvp_call div
    dynamic_slice dynamic_update_slice eq gather ge gt integer_pow iota is_finite jit le log lt max min mul
    ne neg not or pad reduce_and reduce_max reduce_min reduce_or reduce_sum rem reshape rsqrt scan
    select_n sign slice split sqrt square squeeze stack stop_gradient sub transpose unstack while
    """.split()  # noqa: SIM905
)
_MOST_SHARED_BYTES = 2**18  # Beyond this, lanes gain more by sharing their passes over the data.


def lane_by_lane(compute: Callable[[], Result], *, heavy: bool) -> Result:
    """`compute()`, which is not differentiated. `heavy` operations dwarf the cost of a launch."""
    if jax.default_backend() != "cpu":
        return compute()
    traced, shapes = jax.make_jaxpr(compute, return_shape=True)()

    def program(*inputs: Array) -> list[Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, inputs)

    fused = _HAS_KERNELS and _PLAIN_OPERATIONS.issuperset(_operations(traced))
    outputs = (_in_turn(program, fused) if fused or heavy else program)(*traced.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _operations(jaxpr: Any) -> Iterator[str]:
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for parameter in equation.params.values():
            if hasattr(parameter, "eqns"):
                yield from _operations(parameter)


def _in_turn(program: Program, fused: bool) -> Program:
    @custom_vmap
    def run(*inputs: Array) -> list[Array]:
        if not fused:
            return program(*inputs)
        # The mark goes to whatever made the value: here, the call.
        return set_xla_metadata(jax.jit(program)(*inputs), **_ONE_KERNEL)

    @run.def_vmap
    def _(size: int, batched: list[bool], *inputs: Array) -> tuple[list[Array], list[bool]]:
        def each_lane(*inputs: Array) -> list[Array]:
            def lane(own: list[Array | None]) -> list[Array]:
                return program(*(x if o is None else o for x, o in zip(inputs, own, strict=True)))

            return jax.lax.map(lane, [x if b else None for x, b in zip(inputs, batched, strict=True)])

        shared = sum(x.size * x.dtype.itemsize for x, b in zip(inputs, batched, strict=True) if not b)
        if fused or shared <= _MOST_SHARED_BYTES:
            outputs = _in_turn(each_lane, fused)(*inputs)
        else:
            outputs = jax.vmap(program, [0 if b else None for b in batched])(*inputs)
        return outputs, [True] * len(outputs)

    return run
