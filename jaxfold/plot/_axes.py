"""Panels, and labels that stay text."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

_MOST_TICKS = 24
PLAIN: dict[str, Any] = {"parse_math": False}
"""Users' names may hold "$", which Matplotlib would read as mathematics."""


def panels(axes: Any, count: int, height: float = 3.2, rows: int = 1) -> np.ndarray:
    """`count` axes in a flat array: those given, or a new grid of them."""
    if axes is None:
        size = (max(4.8, 3.8 * count / rows), height * rows)
        axes = plt.subplots(rows, count // rows, figsize=size, layout="constrained")[1]
    if (axes := np.ravel(np.array(axes, object))).size != count:
        raise ValueError(f"This plot needs {count} axes, but got {axes.size}.")
    return axes


def name_ticks(axis: Any, names: Sequence[str], **style: Any) -> None:
    """Name positions 0, 1, …, skipping some where all would overlap."""
    step = math.ceil(len(names) / _MOST_TICKS)
    axis.set_ticks(range(0, len(names), step), names[::step], **PLAIN, **style)


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}
    for text in ax.legend(handles, names, **beside).get_texts():
        text.set_parse_math(False)
