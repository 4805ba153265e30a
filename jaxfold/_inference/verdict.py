"""The result of a test, and the step from replicates to a p-value."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._boundary.arrays import is_traced
from .._boundary.coords import resolve_names
from .._folding.result import FoldingFit
from .._model import Result
from .._resampling.result import MOST_FAILED
from .._table import Table
from .._types import AnyArray, Coords


class HypothesisTest(Result):
    """A test that was calibrated by resampling. Several levels give arrays with a leading axis.

    Attributes:
        fit: The model's fit to the data.
        statistic: n times the gap in the criterion between the two hypotheses. For FLAD and FELAD
            without shrinkage, that is twice the log of the likelihood ratio.
        p_value: The share of statistics at least as large, the observed one included.
        null_statistics: One for each replicate, on the last axis. NaN where it failed.
        degrees_of_freedom: How many parameters the null hypothesis removes, or `None`.
        hypothesis: The null hypothesis, in words.
        mode, levels: What `level_test` tested.
    """

    fit: FoldingFit
    statistic: AnyArray
    p_value: AnyArray
    null_statistics: AnyArray
    degrees_of_freedom: AnyArray | None
    hypothesis: str = eqx.field(static=True)
    mode: int | None = eqx.field(static=True, default=None)
    levels: tuple[int, ...] = eqx.field(static=True, default=())

    @property
    def replicates(self) -> int:
        return self.null_statistics.shape[-1]

    @property
    def n_failed(self) -> AnyArray:
        return (self.null_statistics != self.null_statistics).sum(-1)

    def summary(self, coords: Coords | None = None) -> Table:
        """One row a hypothesis. `coords` names the levels."""
        columns: dict[str, Any] = {}
        if self.mode is not None:
            mode, names = resolve_names(coords, self.fit.names, self.fit.centre.shape)[self.mode]
            columns[mode] = [names[level] for level in self.levels]
        columns["statistic"] = statistics = np.ravel(self.statistic)
        if self.degrees_of_freedom is not None:
            columns["df"] = [int(self.degrees_of_freedom)] * len(statistics)
        columns["p-value"] = np.ravel(self.p_value)
        notes = [
            f"Null hypothesis: {self.hypothesis}.",
            f"Calibrated by {self.replicates:,} replicates, {int(self.n_failed.max()):,} failed; "
            f"the smallest possible p-value is {1 / (self.replicates + 1):.2g}.",
        ]
        if len(self.levels) > 1:
            notes.append("The p-values are not adjusted for the number of levels.")
        return Table(self.fit.title, columns, notes)


def p_value(statistic: AnyArray, null_statistics: AnyArray, n_samples: AnyArray) -> AnyArray:
    """Counting the data among its replicates keeps the level at any number of them."""
    xp: Any = jnp if is_traced(statistic, null_statistics) else np
    statistic, null_statistics, n_samples = map(xp.asarray, (statistic, null_statistics, n_samples))
    dtype, replicates = null_statistics.dtype, null_statistics.shape[-1]
    finite = xp.isfinite(null_statistics).sum(-1)
    usable = xp.isfinite(statistic) & (finite >= (1 - MOST_FAILED) * replicates)
    if xp is np and not usable.all():
        raise ValueError(
            f"The fit failed on the data, or in more than {MOST_FAILED:.0%} of the replicates "
            f"({replicates - finite.min():,} of {replicates:,}), so a p-value would be biased. "
            "Give the model more shrinkage, smaller dims or fewer slices."
        )
    # A shuffle that changes nothing must count as a tie, whatever its rounding.
    slack = float(np.finfo(dtype).eps) ** (2 / 3) * (n_samples + xp.abs(statistic))
    larger = (null_statistics >= (statistic - slack)[..., None]).sum(-1)
    return xp.where(usable, (1 + larger).astype(dtype) / (1 + finite).astype(dtype), np.nan)


def finite_or_nan(value: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(value), value, jnp.nan)
