"""Folding models as scikit-learn estimators, for tensors or for flat rows plus a shape."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ._boundary.arrays import as_array
from ._extras import needs_extra
from ._folding.catalogue import METHODS
from ._types import Data

with needs_extra("sklearn"):
    from sklearn.base import (
        BaseEstimator,
        ClassifierMixin,
        ClassNamePrefixFeaturesOutMixin,
        TransformerMixin,
    )
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["FoldingClassifier", "FoldingTransformer"]

_ARRAYS: dict[str, Any] = {"allow_nd": True, "dtype": np.float64}


def _unmasked(X: Data) -> Any:
    """scikit-learn would read what lies under a mask."""
    return as_array(X, "X") if np.ma.isMaskedArray(X) else X


class _FoldingEstimator(BaseEstimator):
    def __init__(
        self,
        method: str = "flad",
        dims: int | Sequence[int] | None = None,
        slices: int | None = None,
        shrinkage: float | str = "auto",
        shape: Sequence[int] | None = None,
    ) -> None:
        self.method = method
        self.dims = dims
        self.slices = slices
        self.shrinkage = shrinkage
        self.shape = shape

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model. `sample_weight` holds row frequencies."""
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {list(METHODS)}, not {self.method!r}.")
        X, y = validate_data(self, _unmasked(X), y, ensure_min_samples=2, **_ARRAYS)
        if isinstance(self, ClassifierMixin):
            check_classification_targets(y)
            if self.slices is not None:
                raise ValueError("A classifier takes no slices. Use FoldingTransformer.")
        X = self._tensors(X)
        dims = self._dims_for(X.shape[1:], y)
        model = METHODS[self.method](dims, slices=self.slices, shrinkage=self.shrinkage)
        self.fit_ = model.fit(X, y, weights=sample_weight)
        self.bases_ = self.fit_.bases
        self._n_features_out = math.prod(self.fit_.dims)
        return self

    def _dims_for(self, shape: tuple[int, ...], y: np.ndarray) -> Any:
        if self.dims is None:
            return tuple(min(size, 2 if len(set(y.tolist())) > 2 else 1) for size in shape)
        return self.dims if np.ndim(self.dims) else (self.dims,) * len(shape)

    def _tensors(self, X: np.ndarray) -> np.ndarray:
        if self.shape is None:
            return X
        if X.shape[1:] not in (tuple(self.shape), (math.prod(self.shape),)):
            raise ValueError(f"shape={self.shape} does not match X of shape {X.shape}.")
        return X.reshape(-1, *self.shape)

    def _new_tensors(self, X: Data) -> np.ndarray:
        check_is_fitted(self)
        return self._tensors(np.asarray(validate_data(self, _unmasked(X), reset=False, **_ARRAYS)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.target_tags.required = True
        return tags


class FoldingTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _FoldingEstimator):
    """Reduces each sample to its folded predictor, flattened for the next step of a pipeline.

    Args:
        method: "flad", "felad", "sir", "save", "dr", "dcov" or "mave".
        dims: Directions to keep: one number for each mode, or one for all. The default is 2, or 1
            where y has two values.
        slices: How many slices to cut a numeric response into. Without it, y holds labels.
        shrinkage: "auto", or a number from 0 to 1.
        shape: The shape of one sample, when X comes as flat rows in C order.

    Attributes:
        fit_: The `FoldingFit`.
        bases_: Its bases.
    """

    def transform(self, X: Data) -> np.ndarray:
        X = self._new_tensors(X)
        return np.array(self.fit_.transform(X)).reshape(len(X), -1)


class FoldingClassifier(ClassifierMixin, _FoldingEstimator):
    """Quadratic discriminant analysis on the folded predictor. Set up as `FoldingTransformer`."""

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self.fit_.classes)

    def predict(self, X: Data) -> np.ndarray:
        X = self._new_tensors(X)
        return np.asarray(self.fit_.predict(X))

    def predict_proba(self, X: Data) -> np.ndarray:
        X = self._new_tensors(X)
        return np.array(self.fit_.predict_proba(X))
