"""Figures of results. Each function draws on the axes that it is given, or makes a figure."""

from .._extras import needs_extra

with needs_extra("plot"):
    from ._estimates import distributions, loadings
    from ._folded import classes, response
    from ._responses import covariances, random_effects
    from ._selection import selection

__all__ = [
    "classes",
    "covariances",
    "distributions",
    "loadings",
    "random_effects",
    "response",
    "selection",
]
