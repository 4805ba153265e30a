"""The settings that all folding models share, and what each method must supply."""

import abc
import operator
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int

from .._boundary.arrays import as_count, is_traced
from .._manifold.criterion import Criterion, Scalar
from .._manifold.search import Frames
from .._model import Model
from .._types import AnyArray, Matrices, Number
from .frames import kernel_frames
from .statistics import Statistics


@jax.tree_util.register_static
class Auto(str):
    """The setting "auto" as a pytree without leaves, so that a model passes through `jit`."""


def _as_dims(dims: Any) -> tuple[int, ...]:
    try:
        return tuple(operator.index(d) for d in (dims if np.ndim(dims) else [dims]))
    except TypeError as error:
        raise ValueError(f"dims must be one integer for each mode, not {dims!r}.") from error


def _count(name: str, minimum: int, default: int | None = None) -> Any:
    """A static field of a plain `int`, since Equinox takes NumPy's integers for arrays."""

    def checked(value: Any) -> int | None:
        return None if value is None and default is None else as_count(value, name, minimum)

    return eqx.field(static=True, default=default, converter=checked)


def as_shrinkage(shrinkage: Any) -> Any:
    if is_traced(shrinkage):
        return shrinkage
    if isinstance(shrinkage, str) and shrinkage == "auto":
        return Auto("auto")
    value = np.asarray(shrinkage)
    if value.ndim or value.dtype.kind not in "iuf" or not 0 <= value <= 1:
        raise ValueError(f'shrinkage must be "auto" or a number from 0 to 1, not {shrinkage!r}.')
    return float(value)


class Likelihood(NamedTuple):
    log_likelihood: Float[Array, ""]
    n_parameters: Int[Array, ""]


class Findings(NamedTuple):
    """Concrete facts about the data, for a method to refuse what it cannot fit."""

    counts: np.ndarray  # Of the classes that are not empty
    ranks: np.ndarray  # Of each mode, without its null space
    unshrunk: bool  # Whether the user asked for no shrinkage


class Method(Model):
    dims: tuple[int, ...] = eqx.field(static=True, converter=_as_dims)
    _: KW_ONLY
    slices: int | None = _count("slices", minimum=2)
    n_classes: int | None = _count("n_classes", minimum=2)
    shrinkage: Number | str = eqx.field(default="auto", converter=as_shrinkage)
    n_starts: int | None = _count("n_starts", minimum=1)
    max_iterations: int = _count("max_iterations", minimum=1, default=1000)

    default_starts: ClassVar[int] = 8  # In each round of the search
    start_pool: ClassVar[int] = 1  # Candidates scored for each start
    needs_rows: ClassVar[bool] = False  # Class moments do not suffice
    needs_total: ClassVar[bool] = False  # The criterion factorises the total covariance
    needs_classes: ClassVar[bool] = True  # The criterion compares classes, so each must be large
    differentiable: ClassVar[bool] = True  # The optimum moves smoothly with the data

    def __check_init__(self) -> None:
        if self.slices is not None and self.n_classes is not None:
            raise ValueError(
                "Give slices for a numeric response or n_classes for labels, not both."
            )

    @abc.abstractmethod
    def criterion(self, statistics: Statistics) -> Criterion: ...

    def rounds(self, freedom: AnyArray) -> AnyArray:
        """How long to search. Local optima multiply with `freedom`, Σ d_m (p_m − d_m)."""
        return (freedom // 3).clip(1, 8)

    def sketch(self, statistics: Statistics, criterion: Any) -> Criterion | None:
        """A cheaper or smoother criterion, in the same coordinates, to compare the starts on."""
        return None

    def objective(self, criterion: Any, point: Matrices, value: Scalar) -> Scalar:
        """The solver's unit-free `value` at `point`, as the method defines it."""
        return value

    def slices_of(self, y: AnyArray) -> int | None:
        """How many slices to cut `y` into; `None` if it holds class labels."""
        return self.slices

    def frames(self, statistics: Statistics, criterion: Any) -> Frames:
        """Promising directions, in the criterion's coordinates."""
        return kernel_frames(statistics)

    def likelihood(
        self, statistics: Statistics, objective: Float[Array, ""], dims: Int[Array, " modes"]
    ) -> Likelihood | None:
        return None

    def refuse(self, findings: Findings) -> None:
        """Raise `ValueError` if the method cannot fit such data at these dims."""

    def extra_entries(self, n: int, starts: int) -> int:
        """Numbers that the criterion holds beyond the class moments, for sizing batches."""
        return 0
