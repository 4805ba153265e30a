"""The covariances and random effects of the models for tensor responses."""

from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._boundary.coords import resolve_names
from .._responses.mixed import TensorMixedFit
from .._responses.normal import TensorNormalFit
from .._types import Coords
from ._axes import PLAIN, name_ticks, panels


def covariances(
    fit: TensorNormalFit | TensorMixedFit, coords: Coords | None = None, *, axes: Any = None
) -> np.ndarray:
    """One heat map a mode. A mixed model has two: all the random ones, then all the noise ones."""
    names, maps = resolve_names(coords, fit.names, fit.shape), []
    for field, matrices in list(fit.estimates._asdict().items())[1:]:
        kind = field.removesuffix("s").replace("_", " ")
        for (mode, levels), matrix in zip(names, map(np.asarray, matrices), strict=True):
            labels = list(map(str, range(len(matrix)))) if "random" in kind else levels
            maps.append((f"{mode}: {kind}", labels, matrix))
    axes = panels(axes, len(maps), height=3.2, rows=len(maps) // len(names))
    for ax, (title, labels, matrix) in zip(axes, maps, strict=True):
        reach = np.abs(matrix).max() or 1
        image = ax.imshow(matrix, cmap="RdBu_r", vmin=-reach, vmax=reach)
        ax.figure.colorbar(image, ax=ax, shrink=0.8)
        name_ticks(ax.xaxis, labels, rotation=90)
        name_ticks(ax.yaxis, labels)
        ax.set_title(title, size="medium", **PLAIN)
    return axes


def random_effects(
    fit: TensorMixedFit, entry: int = 0, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """One entry of each subject's flattened random core, in order, with prediction intervals."""
    cells = list(np.ndindex(fit.random_effects.shape[1:]))
    if not 0 <= entry < len(cells):
        raise ValueError(f"The random core has entries 0 to {len(cells) - 1}, not {entry}.")
    effects, variances = (
        np.asarray(values)[:, *cells[entry]]
        for values in (fit.random_effects, fit.random_effect_variances())
    )
    order, reach = np.argsort(effects), NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(variances)
    (panel,) = panels(ax, 1)
    panel.axhline(0, color="0.7", linewidth=0.8)
    panel.errorbar(range(len(order)), effects[order], reach[order], fmt="o", ms=3, elinewidth=0.7)
    panel.set(xlabel="subjects, in order of effect", ylabel=f"random effect {list(cells[entry])}")
    return panel
