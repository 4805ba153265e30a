"""The likelihoods as pure functions, differentiable in every floating argument."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from .._algebra.definite import symmetric
from .._boundary.arrays import as_array, as_count, as_samples, as_weights, is_traced, one_per_sample
from .._boundary.bases import as_bases
from .._boundary.memory import require_memory
from .._boundary.precision import precision_of
from .._types import AnyArray, Data, Matrices, Number
from .covariance_form import ClassMoments
from .forms import Scalar, Shrinkage
from .inputs import as_classes, flag_invalid
from .likelihood import log_likelihood
from .method import as_shrinkage
from .methods.felad import felad_value
from .methods.flad import flad_terms
from .streaming import gather_moments
from .target import full_support, separable_target


def class_moments(X: Data, labels: Data, n_classes: int, weights: Data = None) -> ClassMoments:
    """The sizes, means and covariances of the classes.

    Args:
        X: Samples of shape (n, p_1, …, p_M). A large NumPy array is read a chunk at a time.
        labels: Integers 0 … n_classes − 1. A class may be empty.
        n_classes: The number of classes.
        weights: Row frequencies.
    """
    with precision_of(X, labels, weights) as precision:
        X, n_classes = as_array(X, "X"), as_count(n_classes, "n_classes")
        require_memory(
            3 * n_classes * math.prod(X.shape[1:]) ** 2 * precision.dtype.itemsize,
            f"The covariances of X of shape {X.shape} in {n_classes} classes",
            "A model's fit needs no such matrices when there are more cells than samples.",
        )
        X = as_samples(X, "X")
        labels = one_per_sample(as_array(labels, "labels"), "labels", X.shape)
        classes = as_classes(labels, n_classes)
        weights = flag_invalid(classes, as_weights(weights, X.shape, precision.dtype, least_sum=0))
        return precision.export(gather_moments(X, classes, weights, precision))


def flad_objective(bases: Any, moments: ClassMoments, shrinkage: Number = 0.0) -> AnyArray:
    """F = Σ π_k log|Γ'S_kΓ| − log|Γ'S_XΓ|, which FLAD minimises.

    This is the loss for training an encoder. The likelihood would reward shrinking its output.
    The bases need not be orthonormal: F depends on their spans alone.
    """
    return _evaluate(_flad_objective, bases, moments, shrinkage)


def felad_objective(bases: Any, moments: ClassMoments, shrinkage: Number = 0.0) -> AnyArray:
    """F = Σ π_k log|Γ'S_kΓ| + log|Γ'S_X⁻¹Γ| − 2 log|Γ'Γ|, which FELAD minimises."""
    return _evaluate(_felad_objective, bases, moments, shrinkage)


def flad_log_likelihood(bases: Any, moments: ClassMoments) -> AnyArray:
    """The FLAD log-likelihood, constants included, maximised over all but the bases."""
    return _evaluate(_flad_log_likelihood, bases, moments, 0.0)


def felad_log_likelihood(bases: Any, moments: ClassMoments) -> AnyArray:
    """The FELAD log-likelihood, constants included, maximised over all but the bases."""
    return _evaluate(_felad_log_likelihood, bases, moments, 0.0)


def _evaluate(
    function: Callable[..., Array], bases: Any, moments: ClassMoments, shrinkage: Any
) -> AnyArray:
    if not isinstance(moments, ClassMoments):
        raise ValueError(f"moments must come from class_moments, not be {type(moments).__name__}.")
    if isinstance(shrinkage := as_shrinkage(shrinkage), str):
        raise ValueError("Only a model can choose its shrinkage. Give a number, such as a fit's.")
    with precision_of(bases, moments) as precision:
        bases = as_bases(bases, "bases", precision, [(p, None) for p in moments.shape])
        intensity = shrinkage if is_traced(shrinkage) or shrinkage > 0 else None
        value = _compiled(function, bases, *precision.cast((moments, intensity)))
        if not is_traced(value) and not np.isfinite(value):
            raise ValueError(
                "The value is not finite, because a covariance is singular: there are too few "
                "samples, or some cells are constant or redundant. Use an objective with "
                "shrinkage, or a model's fit, which removes redundant levels."
            )
        return precision.export(value)


@functools.partial(jax.jit, static_argnums=0)
def _compiled(
    function: Callable[..., Array], bases: Matrices, moments: ClassMoments, intensity: Scalar | None
) -> Scalar:
    # The derivative rules assume symmetry. This makes them hold for any change in the moments.
    moments = dataclasses.replace(moments, covariances=symmetric(moments.covariances))
    return function(bases, moments, intensity)


def _shrinkage(moments: ClassMoments, intensity: Scalar | None) -> Shrinkage | None:
    if intensity is None:
        return None
    return Shrinkage(intensity, separable_target(moments, full_support(moments)))


def _flad_objective(bases: Matrices, moments: ClassMoments, intensity: Scalar | None) -> Scalar:
    return flad_terms(moments.scatter(_shrinkage(moments, intensity)), bases)[0]


def _felad_objective(bases: Matrices, moments: ClassMoments, intensity: Scalar | None) -> Scalar:
    shrinkage = _shrinkage(moments, intensity)
    return felad_value(moments.scatter(shrinkage), moments.total(shrinkage, None), bases)


def _flad_log_likelihood(bases: Matrices, moments: ClassMoments, _: None) -> Scalar:
    objective = _flad_objective(bases, moments, None)
    return log_likelihood(moments, moments.total(None, None), moments.centre.size, objective)


def _felad_log_likelihood(bases: Matrices, moments: ClassMoments, _: None) -> Scalar:
    objective = _felad_objective(bases, moments, None)
    return log_likelihood(moments, moments.total(None, None), moments.centre.size, objective)
