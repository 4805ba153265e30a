"""Cross-validated error on real data, beside scikit-learn's classifiers on the same folds."""

import argparse
import os
from pathlib import Path

import numpy as np
import tensorly.datasets
from sklearn import datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tabulate import tabulate

import jaxfold as jf


def pine_patches(per_class=40):
    """5 × 5 pixels × every tenth band, around pixels of the six commonest crops."""
    scene = tensorly.datasets.load_indian_pines()
    image, labels = np.asarray(scene.tensor)[:, :, ::10], np.asarray(scene.ticks[0])[2:-2, 2:-2]
    rng, X, y = np.random.default_rng(0), [], []
    for crop in 1 + np.argsort(-np.bincount(labels.ravel())[1:])[:6]:
        for row, column in rng.permutation(np.argwhere(labels == crop))[:per_class]:
            X.append(image[row : row + 5, column : column + 5])
            y.append(crop)
    return np.array(X, float), np.array(y)


def real_data():
    if folder := os.environ.get("JAXFOLD_DATA"):
        eeg = np.load(Path(folder) / "eeg61.npz")
        yield "EEG", eeg["X"].astype(float), eeg["y"], (1, 1)
    else:
        print("Skipping the EEG data: JAXFOLD_DATA is not set.\n")
    digits = datasets.load_digits()
    yield "Digits", digits.images, digits.target, (5, 5)
    serology = tensorly.datasets.load_covid19_serology()
    severe = np.isin(serology.ticks[0], ["Severe", "Deceased"])
    yield "Serology", np.asarray(serology.tensor), severe, (2, 2)
    yield "Indian Pines", *pine_patches(), (1, 1, 6)


def folding(method, **settings):
    def predict(X, y, train, dims):
        weights = np.isin(np.arange(len(y)), train)  # One shape, and so one compilation
        return method(dims, **settings).fit(X, y, weights=weights).predict(X)

    return predict


def flattened(classifier):
    def predict(X, y, train, _):
        rows = X.reshape(len(X), -1)
        return classifier.fit(rows[train], y[train]).predict(rows)

    return predict


CLASSIFIERS = {
    "FLAD": folding(jf.FLAD),
    "FELAD": folding(jf.FELAD),
    "Ridge": flattened(make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-2, 5, 15)))),
    "Shrunk LDA": flattened(LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
}


def error(predict, X, y, dims, repeats):
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=repeats, random_state=0).split(X, y)
    wrong = sum(np.sum((predict(X, y, train, dims) != y)[test]) for train, test in folds)
    return 100 * wrong / len(y) / repeats


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shrinkages", type=float, nargs="+", help="compare FLAD at these instead")
    arguments, classifiers = parser.parse_args(), CLASSIFIERS
    if arguments.shrinkages:
        values = ["auto", *arguments.shrinkages]
        classifiers = {str(value): folding(jf.FLAD, shrinkage=value) for value in values}
    rows = [
        [name, " × ".join(map(str, X.shape)), dims, f"{jf.FLAD(dims).fit(X, y).shrinkage:.2f}"]
        + [
            f"{error(predict, X, y, dims, arguments.repeats):.1f}"
            for predict in classifiers.values()
        ]
        for name, X, y, dims in real_data()
    ]
    headers = ["Error, %", "X", "dims", "Automatic α", *classifiers]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
