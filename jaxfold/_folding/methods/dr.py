"""Folded directional regression: C = E[U²] for U = 2I − E[(Z − Z̃)(Z − Z̃)' | Y, Ỹ]."""

import jax.numpy as jnp

from ..forms import Span
from .inverse_regression import InverseRegression, Kernel, Shares, between, gaps, mean_square


class FoldedDR(InverseRegression):
    """Folded directional regression (Li and Wang, 2007; Li, Kim and Altman, 2010).

    Weighs differences in mean and in covariance together, without a likelihood. See `FoldingModel`
    for the settings.
    """

    def kernel(self, shares: Shares, span: Span) -> Kernel:
        """The sum over pairs of classes is 2 Σ π_k (E(ZZ' | k) − I)² + 2 B² + 2 tr(B) B."""
        means, deviations = between(shares, span), span.deviations
        moments = gaps(shares, span) + deviations[:, :, None] * deviations[:, None]
        squares = mean_square(jnp.append(shares, 1), jnp.concatenate([moments, means[None]]), span)
        return 2 * (squares + jnp.sum(span.precision * means) * means)
