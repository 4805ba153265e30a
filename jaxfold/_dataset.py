"""Samples with their response and names."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Data ready for a model.

    Attributes:
        X: The samples, of shape (n, p_1, …, p_M).
        y: One response a sample, or `None`.
        coords: Each mode's name with the names of its levels, as summaries and plots take them.
        samples: What identifies each sample in the source.
        dropped: The same, for the samples that were left out as incomplete.
    """

    X: np.ndarray
    y: np.ndarray | None
    coords: dict[str, tuple[Any, ...]]
    samples: np.ndarray
    dropped: np.ndarray

    def __repr__(self) -> str:
        modes = " × ".join(f"{len(levels)} {mode}" for mode, levels in self.coords.items())
        return f"Dataset({len(self.X)} samples of {modes})"
