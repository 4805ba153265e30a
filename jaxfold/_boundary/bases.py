"""Check bases that users pass."""

from typing import Any

import numpy as np

from .._types import AnyArray
from .arrays import is_traced
from .precision import Precision


def as_bases(
    bases: Any, name: str, precision: Precision, shapes: list[tuple[int, int | None]] | None = None
) -> tuple[AnyArray, ...]:
    """One matrix of full column rank a mode. A vector is a matrix with one column.

    `shapes` are the ones required, with `None` for any number of columns.
    """
    given = bases if isinstance(bases, list | tuple) else [bases]
    matrices = tuple(precision.floats(basis, name) for basis in given)
    matrices = tuple(matrix[:, None] if matrix.ndim == 1 else matrix for matrix in matrices)
    found = [matrix.shape for matrix in matrices]
    if not found or any(len(shape) != 2 or not 0 < shape[1] <= shape[0] for shape in found):
        raise ValueError(f"{name} must be one (p, d) matrix a mode, with d ≤ p, but has {found}.")
    if shapes is not None and (
        len(found) != len(shapes)
        or any(shape != (p, d or shape[1]) for shape, (p, d) in zip(found, shapes, strict=True))
    ):
        wanted = ", ".join(f"({p}, {d or 'any'})" for p, d in shapes)
        raise ValueError(f"{name} must be one matrix a mode, of shapes {wanted}, but has {found}.")
    for mode, matrix in enumerate(matrices):
        if not is_traced(matrix) and np.linalg.matrix_rank(np.asarray(matrix)) < matrix.shape[1]:
            raise ValueError(f"The columns of {name}[{mode}] are linearly dependent.")
    return matrices
