"""Folded sliced average variance estimation: C = E[U²] for U = I − cov(Z | Y)."""

from ..forms import Span
from .inverse_regression import InverseRegression, Kernel, Shares, gaps, mean_square


class FoldedSAVE(InverseRegression):
    """Folded sliced average variance estimation (Cook and Weisberg, 1991; Li et al., 2010).

    Finds the bases along which the class covariances differ most from the total one. It sees
    differences in mean too, but weakly. See `FoldingModel` for the settings.
    """

    def kernel(self, shares: Shares, span: Span) -> Kernel:
        return mean_square(shares, gaps(shares, span), span)
