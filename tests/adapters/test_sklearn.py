import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxfold as jf
from jaxfold.sklearn import FoldingClassifier, FoldingTransformer

from ..folding.dense import standard

X, y = standard()


@parametrize_with_checks([FoldingTransformer(), FoldingClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_tensors_and_flat_rows_give_the_models_fit():
    expected = jf.FLAD((2, 1)).fit(X, y).transform(X).reshape(120, 2)
    np.testing.assert_allclose(FoldingTransformer(dims=(2, 1)).fit_transform(X, y), expected)
    flat = FoldingTransformer(dims=(2, 1), shape=(4, 3))
    np.testing.assert_allclose(flat.fit_transform(X.reshape(120, 12), y), expected)
    with pytest.raises(ValueError, match=r"shape=\(4, 3\) does not match"):
        flat.fit(X.mT, y)


def test_pipeline_grid_search_clone_and_pickle():
    labels = np.array(["a", "b", "c"])[y]
    pipeline = make_pipeline(FoldingTransformer(), LogisticRegression())
    search = GridSearchCV(pipeline, {"foldingtransformer__dims": [(1, 1), (2, 1)]}, cv=2)
    assert search.fit(X, labels).best_score_ > 0.7
    classifier = clone(FoldingClassifier(dims=(2, 1))).fit(X, labels)
    restored = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(restored.predict_proba(X), classifier.predict_proba(X))
    np.testing.assert_array_equal(restored.predict(X), jf.FLAD((2, 1)).fit(X, labels).predict(X))
