"""The flip-flop sweep for a Kronecker product of covariances."""

from collections.abc import Callable, Sequence

from jaxtyping import Array, Float

from .._types import Matrices
from .definite import inverse_root

Square = Float[Array, "size size"]


def flip_flop(
    mode_covariance: Callable[[int, Matrices], Square], whiteners: Sequence[Array]
) -> tuple[Matrices, Matrices]:
    """Update every mode once, each from the newest estimate of the others.

    A whitener W of a covariance S has W'SW = I. `mode_covariance(m, whiteners)` estimates mode m's
    covariance after whitening the other modes. Returns the covariances and their whiteners.
    """
    newest, covariances = list(whiteners), []
    for mode in range(len(newest)):
        covariances.append(mode_covariance(mode, tuple(newest)))
        newest[mode] = inverse_root(covariances[mode])
    return tuple(covariances), tuple(newest)
