"""What one EM step needs from the data, whichever form they are kept in."""

import abc
from collections.abc import Callable

import equinox as eqx
from jaxtyping import Array, Float

from .._types import Matrices
from .problem import Coefficients, Factors, Layout
from .stacks import Stack, Stacks

ModeScatter = Callable[[int, Matrices], Float[Array, "size size"]]
"""Σ_i w_i E[r_i(m) (⊗_{j≠m} W_jW_j') r_i(m)'], given the mode m and the whiteners W."""


class Expectation(eqx.Module):
    """Expected sums of squares given the responses, at the best coefficients.

    Subject i's random core is v_i×{C} with v_i standard normal, e_i is its residual from the
    mean, and r_i its noise. The sums are weighted.
    """

    @abc.abstractmethod
    def deviance(self) -> Float[Array, ""]:
        """−2ℓ, without the constant."""

    @abc.abstractmethod
    def noise_scatter(self, roots: Matrices) -> ModeScatter:
        """For the noise that is left once the cores are v_i×{roots}."""


class CoreExpectation(Expectation):
    """The same for a model with random effects."""

    @abc.abstractmethod
    def core_scatter(self, mode: int, metrics: Stacks) -> Stack:
        """The terms of Σ_i E[v_i(m) (⊗_{j≠m} metrics_j) v_i(m)']."""

    @abc.abstractmethod
    def core_cross(self, mode: int, roots: Matrices) -> Float[Array, "q q"]:
        """Σ_i t_i(m) (⊗_{j≠m} roots_j) E[v_i(m)]', where t_i = e_i×{B'E⁻¹}."""


class Responses(eqx.Module):
    """The data of a fit, in an orthonormalised layout."""

    layout: Layout

    @abc.abstractmethod
    def mean_square(self) -> Float[Array, ""]:
        """Of all the cells of all the subjects."""

    @abc.abstractmethod
    def coefficients(self, factors: Factors) -> Coefficients:
        """By generalised least squares."""

    @abc.abstractmethod
    def expectation(self, factors: Factors) -> Expectation:
        """The E step."""
