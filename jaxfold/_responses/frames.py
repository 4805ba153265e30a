"""The principal axes of each mode's random covariance, measured against the noise."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._algebra.tensor import matmul
from .._types import Matrices
from .problem import Factors, Layout
from .roots import upper_inverse
from .stacks import Stacks, inner_products, total


class Frame(NamedTuple):
    """R_m = K diag(ratios) K', with K'(B'E⁻¹B)K = I on average over subjects."""

    upper: Float[Array, "q q"]  # U, with U'U the mean of B'E⁻¹B
    rotation: Float[Array, "q q"]  # UK
    ratios: Float[Array, " q"]  # descending
    gain: Float[Array, ""]  # the product of the other modes' largest ratios

    @property
    def axes(self) -> Float[Array, "q q"]:
        """K."""
        return matmul(upper_inverse(self.upper), self.rotation)

    @property
    def metric(self) -> Float[Array, "q q"]:
        """Scales a change in C_m by the total variation, random and noise, along each axis."""
        scales = jnp.sqrt(self.gain / (1 + self.gain * self.ratios))
        return scales[:, None] * matmul(self.rotation.T, self.upper)

    @property
    def conditioning(self) -> Float[Array, ""]:
        """By how much random effects this strong and this uneven amplify rounding errors."""
        largest, smallest = 1 + self.gain * self.ratios[0], 1 + self.gain * self.ratios[-1]
        return largest / smallest + jnp.sqrt(largest)


def design_grams(layout: Layout, whiteners: Matrices) -> Stacks:
    """B_m'E_m⁻¹B_m."""
    designs = inner_products(whiteners, layout.random) if layout.random else ()
    return inner_products(designs, designs)


def frames_of(layout: Layout, factors: Factors) -> list[Frame]:
    parts = []
    for gram, root in zip(design_grams(layout, factors.whiteners), factors.roots, strict=True):
        upper = jnp.linalg.cholesky(total(layout.weights / layout.count, gram)).T
        rotation, singular_values, _ = jnp.linalg.svd(matmul(upper, root))
        parts.append((upper, rotation, singular_values**2))
    largest = jnp.asarray([ratios[0] for _, _, ratios in parts])
    return [Frame._make([*part, jnp.prod(largest.at[m].set(1))]) for m, part in enumerate(parts)]


def settle_on_boundary(
    layout: Layout, factors: Factors, tolerance: float
) -> tuple[Factors, list[Frame], Bool[Array, ""]]:
    """Make exact the zero variances that the iteration can only approach.

    Returns the factors, with each root along its frame's axes, the frames, and whether any
    variance is zero.
    """
    frames, at_boundary = [], jnp.asarray(False)
    for frame in frames_of(layout, factors):
        vanishing = frame.gain * frame.ratios < tolerance ** (2 / 3)
        frames.append(frame._replace(ratios=jnp.where(vanishing, 0, frame.ratios)))
        at_boundary |= jnp.any(vanishing)
    roots = tuple(frame.axes * jnp.sqrt(frame.ratios)[None] for frame in frames)
    return factors._replace(roots=roots), frames, at_boundary
