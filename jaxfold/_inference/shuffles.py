"""Random reorderings of the response that keep each subject's rows together."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from .._boundary.arrays import is_traced
from .._folding.response import Response
from .._types import AnyArray


class Shuffle(eqx.Module):
    units: AnyArray  # (n,) each row's group, or its own position

    @abc.abstractmethod
    def order(self, key: PRNGKeyArray) -> Int[Array, " n"]:
        """The row whose response each row receives."""

    def __call__(self, response: Response, key: PRNGKeyArray) -> Response:
        order = self.order(key)
        return jax.tree.map(lambda values: jnp.asarray(values)[order], response)

    def coin_flips(self, key: PRNGKeyArray) -> Bool[Array, " n"]:
        """One fair coin a unit."""
        return _bits(key, len(self.units))[self.units] % 2 == 1


class _BetweenUnits(Shuffle):
    """Each unit has one response, and the units trade them."""

    first_rows: AnyArray  # (units,)

    def order(self, key: PRNGKeyArray) -> Int[Array, " n"]:
        return jax.random.permutation(key, jnp.asarray(self.first_rows))[self.units]


class _Blocks(Shuffle):
    """Groups of equal size trade their responses, which are also shuffled inside each group."""

    sizes: AnyArray  # (n,) of each row's group
    places: AnyArray  # (n,) each row's place, with the rows sorted by size and group

    def order(self, key: PRNGKeyArray) -> Int[Array, " n"]:
        between, within = (_bits(part, len(self.units)) for part in jax.random.split(key))
        return jnp.lexsort((within, self.units, between[self.units], self.sizes))[self.places]


def _bits(key: PRNGKeyArray, count: int) -> Array:
    return jax.random.bits(key, (count,), jnp.uint32)


def plan_shuffle(response: Response, groups: np.ndarray | None) -> Shuffle:
    columns = jax.tree.leaves(response)
    if groups is None:
        rows = np.arange(len(columns[0]), dtype=np.int32)
        return _BetweenUnits(rows, rows)
    if is_traced(response):
        raise ValueError("With groups, y decides how to shuffle, so it cannot be traced.")
    first_rows = np.unique(groups, return_index=True)[1].astype(np.int32)
    if all(
        np.array_equal(values[first_rows][groups], values) for values in map(np.asarray, columns)
    ):
        return _BetweenUnits(groups, first_rows)
    sizes = np.bincount(groups)[groups].astype(np.int32)
    return _Blocks(groups, sizes, np.argsort(np.lexsort((groups, sizes))).astype(np.int32))
