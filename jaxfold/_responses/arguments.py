"""Check and convert designs, covariates and covariances. Shapes are checked even when traced."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._boundary.arrays import as_real, is_traced, one_per_sample
from .._boundary.precision import Precision
from .._types import AnyArray, Data

NOISE_KINDS = ("full", "diagonal", "isotropic")

PerMode = tuple[Any, ...]
"""One NumPy or JAX array a mode."""


def as_matrices(value: Data, name: str) -> PerMode:
    """One real array a mode. A bare array stands for a single mode."""
    if hasattr(value, "shape"):
        value = (value,)
    if not isinstance(value, list | tuple) or not value:
        raise ValueError(f"{name} must be a tuple with one matrix a mode, not {value!r}.")
    return tuple(as_real(matrix, f"{name}[{mode}]") for mode, matrix in enumerate(value))


def as_design(value: Data, name: str) -> PerMode:
    matrices = as_matrices(value, name)
    for mode, matrix in enumerate(matrices):
        if matrix.ndim not in (2, 3) or 0 in matrix.shape:
            raise ValueError(
                f"{name}[{mode}] must have shape (p, k), or (N, p, k) with one matrix a subject, "
                f"but has shape {matrix.shape}. To get a design from ranks, use jf.tucker_design."
            )
    return matrices


def design_for(
    value: Data, name: str, data_shape: tuple[int, ...], precision: Precision
) -> PerMode | None:
    """A design that suits responses of shape (N, p_1, …, p_M), or None."""
    if value is None:
        return None
    matrices, (n, *shape) = as_design(value, name), data_shape
    rows = [matrix.shape[-2] for matrix in matrices]
    if rows != shape:
        raise ValueError(
            f"{name} has matrices with {tuple(rows)} rows, but a subject has shape {tuple(shape)}. "
            "A design needs one matrix a mode, with one row a level, and the subjects must be on "
            "the first axis of Y."
        )
    for mode, matrix in enumerate(matrices):
        if matrix.ndim == 3 and len(matrix) != n:
            raise ValueError(
                f"{name}[{mode}] has matrices for {len(matrix)} subjects, but there are {n}. "
                f"Pass these subjects' own design as {name}=."
            )
    return tuple(matrix.astype(precision.dtype, copy=False) for matrix in matrices)


def covariates_for(
    value: Data, data_shape: tuple[int, ...], precision: Precision
) -> AnyArray | None:
    """A matrix with one row a subject, or None."""
    if value is None:
        return None
    array = precision.floats(value, "covariates")
    if array.ndim == 1:
        return one_per_sample(array, "covariates", data_shape)[:, None]
    if array.ndim != 2 or array.shape[1] == 0 or len(array) != data_shape[0]:
        raise ValueError(
            f"covariates must have shape ({data_shape[0]}, c), one row for each subject on the "
            f"first axis of Y, but has shape {array.shape}."
        )
    return array


def covariances_for(
    value: Data, name: str, sizes: Sequence[int] | None, precision: Precision
) -> PerMode:
    """One square matrix a mode, of these sizes if they are given."""
    matrices = as_matrices(value, name)
    shapes = [matrix.shape for matrix in matrices]
    sizes = [max(shape, default=0) for shape in shapes] if sizes is None else sizes
    if shapes != (wanted := [(size, size) for size in sizes]):
        raise ValueError(f"{name} must be one matrix a mode, of shapes {wanted}, not {shapes}.")
    return tuple(matrix.astype(precision.dtype, copy=False) for matrix in matrices)


def require_covariances(matrices: PerMode, name: str, definite: bool) -> None:
    """Refuse what is plainly no covariance. The slack lets finite differences through."""
    for mode, matrix in enumerate(matrices):
        if is_traced(matrix):
            continue
        matrix = np.asarray(matrix, np.float64)
        slack = 1e-2 * np.abs(matrix).max()
        if np.abs(matrix - matrix.T).max() > slack:
            raise ValueError(f"{name}[{mode}] is not symmetric. Pass a covariance, not its root.")
        scales = np.sqrt(np.abs(np.diag(matrix)))
        scales[scales == 0] = 1
        symmetric = (matrix + matrix.T) / 2
        if definite and np.linalg.eigvalsh(symmetric / np.outer(scales, scales))[0] <= 0:
            raise ValueError(f"{name}[{mode}] must be positive definite, but is not.")
        if not definite and np.linalg.eigvalsh(symmetric)[0] < -slack:
            raise ValueError(f"{name}[{mode}] must be positive semidefinite, but is not.")


def as_noise_kinds(noise: Data, n_modes: int) -> tuple[str, ...]:
    kinds = tuple(noise) if isinstance(noise, list | tuple) else (noise,) * n_modes
    if len(kinds) != n_modes or not all(isinstance(k, str) and k in NOISE_KINDS for k in kinds):
        raise ValueError(
            f"noise must be one of {NOISE_KINDS}, or one of them for each of the {n_modes} "
            f"modes, not {noise!r}."
        )
    return kinds
