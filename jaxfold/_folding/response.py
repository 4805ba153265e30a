"""The response as classes: given labels, or slices that follow the row weights."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._algebra.tensor import reciprocal


class Response(eqx.Module):
    n_classes: int = eqx.field(static=True)

    @abc.abstractmethod
    def labels(self, weights: Float[Array, " n"]) -> Int[Array, " n"]: ...

    @abc.abstractmethod
    def valid(self) -> Bool[Array, " n"]: ...

    def by_class(
        self, labels: Int[Array, " n"], weights: Float[Array, " n"]
    ) -> Float[Array, "classes n"]:
        """Each row's weight in its own class, and zero in the others."""
        classes = jnp.arange(self.n_classes, dtype=labels.dtype)
        return (classes[:, None] == labels[None]).astype(weights.dtype) * weights[None]

    def memberships(
        self, labels: Int[Array, " n"], weights: Float[Array, " n"]
    ) -> tuple[Float[Array, " classes"], Float[Array, "classes n"]]:
        """The class sizes, and each row's share of its class."""
        members = self.by_class(labels, weights)
        counts = members.sum(1)
        return counts, members * reciprocal(counts)[:, None]

    def slice_means(self, weights: Float[Array, " n"]) -> Float[Array, " classes"] | None:
        return None


class Classes(Response):
    codes: Int[Array, " n"]

    def labels(self, weights: Float[Array, " n"]) -> Int[Array, " n"]:
        return self.codes

    def valid(self) -> Bool[Array, " n"]:
        return (self.codes >= 0) & (self.codes < self.n_classes)


class Slices(Response):
    """A numeric response, cut at NumPy's default quantiles into slices closed on the left."""

    values: Float[Array, " n"]
    ranks: Int[Array, " n"]  # In the order of `values`, below n, and equal for equal values

    def labels(self, weights: Float[Array, " n"]) -> Int[Array, " n"]:
        """A value reaches the cut h / H when the rows up to it, less one, reach (n − 1) h / H.

        That needs no sort and no interpolation, and equal values cannot part.
        """
        mass = jnp.zeros_like(weights).at[self.ranks].add(weights)
        up_to, distinct = jnp.cumsum(jnp.stack([mass, (mass > 0).astype(mass.dtype)]), axis=1)
        cuts = jnp.arange(1, self.n_classes, dtype=mass.dtype)[:, None] * (up_to[-1] - 1)
        by_quantile = jnp.sum((up_to[None] - 1) * self.n_classes >= cuts, axis=0, dtype=jnp.int32)
        by_value = jnp.maximum(distinct - 1, 0).astype(jnp.int32)
        return jnp.where(distinct[-1] <= self.n_classes, by_value, by_quantile)[self.ranks]

    def slice_means(self, weights: Float[Array, " n"]) -> Float[Array, " classes"]:
        return jnp.sum(
            self.memberships(self.labels(weights), weights)[1] * self.values[None], axis=1
        )

    def valid(self) -> Bool[Array, " n"]:
        return jnp.isfinite(self.values)
