"""Estimates with their bootstrap uncertainty."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._boundary.coords import resolve_names
from .._folding.result import FoldingFit
from .._resampling.result import BootstrapResult
from .._types import Coords
from ._axes import PLAIN, legend, name_ticks, panels


def loadings(
    result: FoldingFit | BootstrapResult,
    coords: Coords | None = None,
    *,
    level: float = 0.95,
    axes: Any = None,
) -> np.ndarray:
    """Each mode's basis, on one axes a mode, with percentile intervals if given a bootstrap.

    Where the bootstrap is not `steady`, they are labelled as ranges of its replicates instead.
    """
    axes = _draw_estimates(result, coords, axes)
    if isinstance(result, BootstrapResult):
        kind = "interval" if result.steady else "range of replicates"
        for ax, limits in zip(axes, map(np.asarray, result.conf_int(level)), strict=True):
            for column, rows in enumerate(_rows(*limits.shape[:2])):
                ax.hlines(rows, *limits[:, column].T, color=f"C{column}")
            ax.set_xlabel(f"loading, with {100 * level:g}% {kind}")
    return axes


def distributions(
    boot: BootstrapResult, coords: Coords | None = None, *, axes: Any = None
) -> np.ndarray:
    """The bootstrap distribution of each loading, on one axes a mode. Dots are the estimates."""
    axes = _draw_estimates(boot, coords, axes)
    for ax, replicates in zip(axes, map(np.asarray, boot.bases), strict=True):
        kept, d = replicates[np.asarray(boot.converged)], replicates.shape[-1]
        for column, rows in enumerate(_rows(*kept.shape[1:])):
            for row, values in zip(rows, kept[:, :, column].T, strict=True):
                counts, edges = np.histogram(values, 50, (values.min() - 1e-3, values.max() + 1e-3))
                heights = 0.35 / d * counts / max(counts.max(), 1)
                style = {"fill": True, "color": f"C{column}", "alpha": 0.45}
                ax.stairs(row + heights, edges, baseline=row - heights, **style)
    return axes


def _rows(p: int, d: int) -> np.ndarray:
    """Where each direction's levels go, side by side."""
    return np.arange(p) + (np.arange(d)[:, None] - (d - 1) / 2) * 0.7 / d


def _draw_estimates(result: Any, coords: Coords | None, axes: Any) -> np.ndarray:
    fit = result.fit if isinstance(result, BootstrapResult) else result
    if not isinstance(fit, FoldingFit):
        raise ValueError(
            f"This plot takes a folding fit or its bootstrap, not {type(fit).__name__}."
        )
    names = resolve_names(coords, fit.names, fit.centre.shape)
    axes = panels(axes, len(names), height=float(np.clip(0.3 * max(fit.centre.shape), 2.8, 6)))
    for ax, (mode, levels), basis in zip(axes, names, map(np.asarray, fit.bases), strict=True):
        _draw_basis(ax, basis)
        name_ticks(ax.yaxis, levels)
        ax.set_title(mode, **PLAIN)
    return axes


def _draw_basis(ax: Axes, basis: np.ndarray) -> None:
    p, d = basis.shape
    ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    dots = [
        ax.plot(basis[:, column], rows, "o", color=f"C{column}", markersize=5 if p < 25 else 2)[0]
        for column, rows in enumerate(_rows(p, d))
    ]
    if d > 1:
        legend(ax, dots, [f"direction {column}" for column in range(d)])
    ax.set(xlabel="loading", ylim=(p - 0.5, -0.5))
