"""Names of modes and levels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._types import Coords, Data

Names = tuple[tuple[str, tuple[str, ...]], ...]
"""Coords as text in a hashable form, fit for a result's static field."""


def names_of(X: Data) -> Names | None:
    """The names that an xarray array or a pandas table carries."""
    if hasattr(X, "dims") and hasattr(X, "coords"):
        return _as_names({mode: X[mode].values for mode in X.dims[1:]})
    if hasattr(X, "columns"):
        return _as_names({"column": X.columns})
    return None


def resolve_names(coords: Coords | None, stored: Names | None, shape: tuple[int, ...]) -> Names:
    """The names to print: those given, else those stored at the fit, else positions."""
    if coords is None:
        return stored or _as_names({f"mode {m}": range(size) for m, size in enumerate(shape)})
    if not isinstance(coords, Mapping):
        raise ValueError("coords must be a dict from each mode's name to the names of its levels.")
    names = _as_names(coords)
    sizes = tuple(len(levels) for _, levels in names)
    if sizes != shape:
        raise ValueError(f"coords names levels for shape {sizes}, but a sample has shape {shape}.")
    return names


def in_stored_order(X: Data, stored: Names | None) -> Data:
    """Labelled data with its modes and levels in the order of the fit. Other data is unchanged."""
    if stored is None or (names := names_of(X)) is None or names == stored:
        return X
    given, modes = dict(names), [mode for mode, _ in stored]
    if len(given) != len(stored):
        return X  # The shape check says more than a list of names would.
    if {m: sorted(v) for m, v in names} != {m: sorted(v) for m, v in stored}:
        raise ValueError(
            f"X is labelled {given}, but the fit was made on {dict(stored)}. "
            "Rename them, or pass a plain array to match by position."
        )
    array = np.transpose(np.asarray(X), [0, *(1 + list(given).index(mode) for mode in modes)])
    for axis, (mode, levels) in enumerate(stored, start=1):
        array = np.take(array, [given[mode].index(level) for level in levels], axis)
    return array


def _as_names(coords: Mapping[Any, Any]) -> Names:
    return tuple(
        (str(mode), tuple(str(level) for level in getattr(levels, "values", levels)))
        for mode, levels in coords.items()
    )
