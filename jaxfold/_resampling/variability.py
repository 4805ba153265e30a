"""How far one mode's replicates lie from the full-sample basis. `xp` is NumPy or `jax.numpy`."""

from typing import Any

from jaxtyping import Float

from .._types import AnyArray

Replicates = Float[AnyArray, "replicates p d"]
Basis = Float[AnyArray, "p d"]


def distances(xp: Any, bases: Replicates, reference: Basis) -> Float[AnyArray, " replicates"]:
    """The Frobenius norm between the projectors."""
    outside = bases - reference[None] @ (reference.T[None] @ bases)
    return xp.sqrt(2 * xp.sum(outside**2, axis=(1, 2)))


def angles(
    xp: Any, bases: Replicates, reference: Basis, metric: Float[AnyArray, "p p"]
) -> Float[AnyArray, " replicates"]:
    """The largest principal angle in degrees, with the mode whitened by its covariance `metric`.

    A single direction keeps its sign, so an angle above 90° shows that alignment flipped it.
    """

    def whitened(stack: Replicates) -> Replicates:
        lower = xp.linalg.cholesky(stack.mT @ metric[None] @ stack)
        return xp.linalg.solve(lower, stack.mT).mT

    overlaps = whitened(reference[None]).mT @ metric[None] @ whitened(bases)
    if reference.shape[1] > 1:
        overlaps = xp.linalg.svd(overlaps, compute_uv=False)[:, -1]
    return xp.degrees(xp.arccos(xp.clip(overlaps.reshape(-1), -1, 1)))
