"""Folded sliced inverse regression: C = E[UU'] for U = E(Z | Y)."""

import math

from ..forms import Span
from ..method import Findings
from .inverse_regression import InverseRegression, Kernel, Shares, between


class FoldedSIR(InverseRegression):
    """Folded sliced inverse regression (Li, 1991; Li, Kim and Altman, 2010).

    Finds the bases that carry the differences between the class means. It cannot see differences
    in covariance, nor a symmetric link. See `FoldingModel` for the settings.
    """

    def kernel(self, shares: Shares, span: Span) -> Kernel:
        return between(shares, span)

    def refuse(self, findings: Findings) -> None:
        """K − 1 contrasts, folded in the other modes, have only so many fibres in this one."""
        n_classes = len(findings.counts)
        for mode, (d, rank) in enumerate(zip(self.dims, findings.ranks, strict=True)):
            if (most := (n_classes - 1) * math.prod(self.dims) // d) < d < rank:
                raise ValueError(
                    f"FoldedSIR cannot identify dims={self.dims}: the means of {n_classes} classes "
                    f"or slices determine at most {most} of the {d} directions in mode {mode}. "
                    "Lower that dimension, use more slices, or use a method that also sees "
                    "covariances, such as FLAD or FoldedDR."
                )
