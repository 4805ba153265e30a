"""The grid of candidate dims."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from .._boundary.coords import resolve_names
from .._inference.selection_result import Selection
from .._types import Coords
from ._axes import PLAIN, name_ticks, panels

_MOST_PRINTED = 64


def selection(result: Selection, coords: Coords | None = None, *, ax: Axes | None = None) -> Axes:
    """Each candidate's score, with the chosen one framed. Rows are the first mode's dimension."""
    dims = [tuple(row) for row in np.asarray(result.candidates)[1:].tolist()]
    rows, columns = sorted({d[0] for d in dims}), sorted({d[1:] for d in dims})
    grid, scores = np.full((len(rows), len(columns)), np.nan), np.asarray(result.scores)
    for candidate, score in zip(dims, scores[1:], strict=True):
        grid[rows.index(candidate[0]), columns.index(candidate[1:])] = score

    (panel,) = panels(ax, 1, height=3.6)
    image = panel.imshow(grid, cmap="viridis_r", aspect="auto")
    panel.figure.colorbar(image, ax=panel, label=result.score_name)
    for (row, column), score in np.ndenumerate(grid):
        if np.isfinite(score) and grid.size <= _MOST_PRINTED:
            text = f"{score:.0f}" if abs(score) >= 100 else f"{score:.3g}"
            colour = "white" if image.norm(score) > 0.4 else "black"
            panel.text(column, row, text, ha="center", va="center", color=colour, size="small")
    corner = columns.index(result.dims[1:]) - 0.5, rows.index(result.dims[0]) - 0.5
    panel.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="C3", linewidth=3, clip_on=False))

    modes = [mode for mode, _ in resolve_names(coords, result.fit.names, result.fit.centre.shape)]
    name_ticks(panel.yaxis, list(map(str, rows)))
    name_ticks(panel.xaxis, [", ".join(map(str, column)) for column in columns])
    panel.set_ylabel(f"directions in {modes[0]}", **PLAIN)
    panel.set_xlabel(f"directions in {', '.join(modes[1:])}" if modes[1:] else "", **PLAIN)
    if np.isfinite(scores[0]):
        panel.set_title(f"No signal: {scores[0]:.4g}", size="medium")
    return panel
