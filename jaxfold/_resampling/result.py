"""The replicates of a bootstrap, and what they say."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from .._boundary.arrays import is_traced
from .._boundary.precision import precision_of
from .._model import Fit
from .._table import Table
from .._types import AnyArray, Coords
from .draws import Draws

_MOST_FAILED = 0.05


@dataclass(frozen=True)
class Scheme:
    key_impl: str
    from_fit: bool  # Whether each replicate started from the full-sample fit alone
    cure: str  # What to try when many replicates fail


class BootstrapResult(eqx.Module):
    """A fit and its replicates. Failed replicates are counted, and left out of every statistic.

    Attributes:
        fit: The fit to the full sample.
        estimates: `fit.estimates` for each replicate, on a leading axis.
        converged: Whether each replicate converged.
    """

    fit: Fit
    estimates: PyTree[AnyArray]
    converged: AnyArray
    draws: Draws | None
    key_data: AnyArray
    scheme: Scheme = eqx.field(static=True)

    @property
    def bases(self) -> tuple[AnyArray, ...]:
        """One (B, p_m, d_m) array a mode, each replicate rotated to match `fit.bases`."""
        if not hasattr(self.fit, "bases"):
            raise AttributeError("Only folding models have bases. Use estimates.")
        return self.estimates

    @property
    def replicates(self) -> int:
        return self.converged.shape[-1]

    @property
    def n_failed(self) -> AnyArray:
        return (~self.converged).sum(-1)

    def weights(self, replicate: int) -> AnyArray:
        """How often each row appears in that replicate."""
        if self.draws is None:
            raise ValueError("A parametric bootstrap draws new data, not rows.")
        if not -self.replicates <= operator.index(replicate) < self.replicates:
            raise ValueError(f"There is no replicate {replicate} among {self.replicates}.")
        with precision_of(self.converged) as precision:
            key = jax.random.wrap_key_data(self.key_data, impl=self.scheme.key_impl)
            return precision.export(
                _counts(self.draws, key, np.uint32(replicate % self.replicates))
            )

    def standard_errors(self) -> PyTree[AnyArray]:
        """The standard deviation of each entry over the replicates."""
        return self._over_replicates(lambda xp, values: xp.nanstd(values, 0, ddof=1))

    def conf_int(self, level: float = 0.95) -> PyTree[AnyArray]:
        """Percentile intervals, with the lower and upper limits on a last axis."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
        self._refuse_if_many_failed()

        def limits(xp: Any, values: AnyArray) -> AnyArray:
            tails = xp.asarray([(1 - level) / 2, (1 + level) / 2], values.dtype)
            return xp.moveaxis(xp.nanquantile(values, tails, 0), 0, -1)

        return self._over_replicates(limits)

    def p_values(self) -> PyTree[AnyArray]:
        """For each entry, twice the share of replicates on the rarer side of zero."""
        self._refuse_if_many_failed()

        def p_value(xp: Any, values: AnyArray) -> AnyArray:
            # Exact zeros count on both sides: a constant level is no finding.
            rarer = xp.minimum((values >= 0).sum(0), (values <= 0).sum(0)).astype(values.dtype)
            return xp.minimum(2 * rarer / self.converged.sum().astype(values.dtype), 1)

        return self._over_replicates(p_value)

    def summary(self, coords: Coords | None = None, level: float = 0.95) -> Table:
        """Each estimate with its standard error, interval and p-value, named by `coords`."""
        columns: dict[str, Any] = self.fit.describe_estimates(coords)
        columns["estimate"] = _flat(self.fit.estimates)
        notes = [f"{self.replicates:,} bootstrap replicates, {int(self.n_failed):,} failed."]
        if self.converged.sum() > 1:
            columns["std. error"] = _flat(self.standard_errors())
        if refusal := self._refusal():
            return Table(self.fit.title, columns, [*notes, refusal])
        limits = _flat(self.conf_int(level)).reshape(-1, 2)
        columns[f"{50 * (1 - level):.4g}%"], columns[f"{50 * (1 + level):.4g}%"] = limits.T
        columns["p-value"] = _flat(self.p_values())
        return Table(self.fit.title, columns, notes)

    def _over_replicates(self, statistic: Callable[[Any, AnyArray], AnyArray]) -> PyTree[AnyArray]:
        xp = jnp if isinstance(self.converged, jax.Array) else np

        def apply(values: AnyArray) -> AnyArray:
            kept = self.converged.reshape(-1, *[1] * (values.ndim - 1))
            return statistic(xp, xp.where(kept, values, np.nan))

        return jax.tree.map(apply, self.estimates)

    def _refusal(self) -> str | None:
        if is_traced(self.converged) or self.n_failed <= _MOST_FAILED * self.replicates:
            return None
        return (
            f"{int(self.n_failed):,} of {self.replicates:,} replicates failed, more than "
            f"{_MOST_FAILED:.0%}, so intervals and p-values would be biased. {self.scheme.cure}"
        )

    def _refuse_if_many_failed(self) -> None:
        if refusal := self._refusal():
            raise ValueError(refusal)


def _flat(tree: PyTree[AnyArray]) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@jax.jit
def _counts(draws: Draws, key: jax.Array, replicate: jax.Array) -> jax.Array:
    return draws(jax.random.fold_in(key, replicate))
