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
from .._model import Fit, Result
from .._table import Table
from .._types import AnyArray, Coords
from . import variability
from .draws import Draws

MOST_FAILED = 0.05
# Aligning replicates with the estimate makes its largest entries look significant even in pure
# noise. That fades once nearly all of them lie close to it. bench/calibration.py checks this.
_STEADY_SHARE = 0.9
_STEADY_DEGREES = 25


@dataclass(frozen=True)
class Scheme:
    key_impl: str
    from_fit: bool  # Whether each replicate started from the full-sample fit alone
    cure: str  # What to try when many replicates fail


class BootstrapResult(Result):
    """A fit and its replicates. Failed replicates are counted, and left out of every statistic.

    Attributes:
        fit: The fit to the full sample.
        estimates: `fit.estimates` for each replicate, on a leading axis.
        converged: Whether each replicate converged.
        metric: For a folding model, the covariance of each mode.
    """

    fit: Fit
    estimates: PyTree[AnyArray]
    converged: AnyArray
    draws: Draws | None
    key_data: AnyArray
    scheme: Scheme = eqx.field(static=True)
    metric: tuple[AnyArray, ...] | None = None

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
            key = jax.random.wrap_key_data(jnp.asarray(self.key_data), impl=self.scheme.key_impl)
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
        """For each entry, twice the share of replicates on the rarer side of zero.

        For bases this is the paper's definition, which is too small where the subspace is unsteady;
        `summary` checks that. A variance has no other side, and gets NaN.
        """
        self._refuse_if_many_failed()

        def p_value(xp: Any, values: AnyArray) -> AnyArray:
            # Exact zeros count on both sides: a constant level is no finding.
            rarer = xp.minimum((values >= 0).sum(0), (values <= 0).sum(0)).astype(values.dtype)
            return xp.minimum(2 * rarer / self.converged.sum().astype(values.dtype), 1)

        return jax.tree_util.tree_map_with_path(
            self._without_variances, self._over_replicates(p_value)
        )

    def _without_variances(self, path: Any, values: AnyArray) -> AnyArray:
        if "covariances" not in jax.tree_util.keystr(path):
            return values
        return self._xp.where(np.eye(len(values), dtype=bool), np.nan, values)

    def subspace_variability(self) -> tuple[AnyArray, ...]:
        """For each mode, the mean `subspace_distance` of a replicate from the full-sample fit."""
        return tuple(map(self._xp.nanmean, self._by_mode(variability.distances)))

    def subspace_angles(self) -> tuple[AnyArray, ...]:
        """For each mode, every replicate's largest angle to the full-sample fit, in degrees.

        Its cosine is a correlation between the data along the two bases, so the units of the mode's
        levels do not count. A failed replicate has NaN.
        """
        return self._by_mode(variability.angles, self.metric)

    @property
    def steady(self) -> bool:
        """Whether the subspaces vary so little that intervals and p-values of loadings hold."""
        reaches = (np.nanquantile(angles, _STEADY_SHARE) for angles in self.subspace_angles())
        return all(reach <= _STEADY_DEGREES for reach in reaches)

    def _by_mode(self, measure: Callable[..., AnyArray], *others: Any) -> tuple[AnyArray, ...]:
        if self.metric is None:
            raise ValueError("Only folding models have subspaces. Use standard_errors.")
        xp, kept = self._xp, self.converged

        def apply(bases: AnyArray, reference: AnyArray, *other: AnyArray) -> AnyArray:
            finite = xp.where(kept[:, None, None], bases, reference[None])
            return xp.where(kept, measure(xp, finite, reference, *other), np.nan)

        with jax.default_matmul_precision("highest"):
            return jax.tree.map(apply, self.estimates, self.fit.estimates, *others)

    def summary(self, coords: Coords | None = None, level: float = 0.95) -> Table:
        """Each estimate with its standard error, interval and p-value, named by `coords`.

        Figures that would mislead are left out, and a note says why.
        """
        columns: dict[str, Any] = self.fit.describe_estimates(coords)
        columns["estimate"] = _flat(self.fit.estimates)
        notes = [f"{self.replicates:,} bootstrap replicates, {int(self.n_failed):,} failed."]
        figures = {"std. error": _flat(self.standard_errors())} if self.converged.sum() > 1 else {}
        if refusal := self._refusal():
            return Table(self.fit.title, columns | figures, [*notes, refusal])
        limits = _flat(self.conf_int(level)).reshape(-1, 2)
        figures[f"{50 * (1 - level):.4g}%"], figures[f"{50 * (1 + level):.4g}%"] = limits.T
        figures["p-value"] = _flat(self.p_values())
        if self.metric is not None:
            figures, remarks = self._vetted(figures, columns["mode"])
            notes += remarks
        return Table(self.fit.title, columns | figures, notes)

    def _vetted(
        self, figures: dict[str, np.ndarray], modes: list[str]
    ) -> tuple[dict[str, np.ndarray], list[str]]:
        """The figures of the loadings that can be trusted, and notes on each mode's subspace."""
        notes, first = [], 0
        spreads = zip(self.subspace_variability(), self.subspace_angles(), strict=True)
        for basis, (distance, angles) in zip(self.fit.estimates, spreads, strict=True):
            (p, d), name, rows = basis.shape, modes[first], slice(first, first + basis.size)
            first += basis.size
            if d == p:
                notes.append(f"{name}: kept whole, so its loadings are not estimates.")
                for values in figures.values():
                    values[rows] = np.nan
                continue
            reach = np.nanquantile(angles, _STEADY_SHARE)
            notes.append(
                f"{name}: subspace variability {float(distance):.3f}; "
                f"{_STEADY_SHARE:.0%} of replicates lie within {reach:.0f}° of the estimate."
            )
            if d > 1:
                notes[-1] += " Its loadings depend on a rotation, so level_test gives its p-values."
                figures["p-value"][rows] = np.nan
        if not self.steady:
            figures = {name: values for name, values in figures.items() if name == "std. error"}
            notes.append(
                f"Beyond {_STEADY_DEGREES}°, bootstrap intervals and p-values flatter the largest "
                "loadings, so they are left out. conf_int() and p_values() still give them; "
                "permutation_test and level_test hold their level."
            )
        return {name: v for name, v in figures.items() if not np.isnan(v).all()}, notes

    @property
    def _xp(self) -> Any:
        return jnp if isinstance(self.converged, jax.Array) else np

    def _over_replicates(self, statistic: Callable[[Any, AnyArray], AnyArray]) -> PyTree[AnyArray]:
        xp = self._xp

        def apply(values: AnyArray) -> AnyArray:
            kept = self.converged.reshape(-1, *[1] * (values.ndim - 1))
            return statistic(xp, xp.where(kept, values, np.nan))

        return jax.tree.map(apply, self.estimates)

    def _refusal(self) -> str | None:
        if is_traced(self.converged) or self.n_failed <= MOST_FAILED * self.replicates:
            return None
        return (
            f"{int(self.n_failed):,} of {self.replicates:,} replicates failed, more than "
            f"{MOST_FAILED:.0%}, so intervals and p-values would be biased. {self.scheme.cure}"
        )

    def _refuse_if_many_failed(self) -> None:
        if refusal := self._refusal():
            raise ValueError(refusal)


def _flat(tree: PyTree[AnyArray]) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@jax.jit
def _counts(draws: Draws, key: jax.Array, replicate: jax.Array) -> jax.Array:
    return draws(jax.random.fold_in(key, replicate))
