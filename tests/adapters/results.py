"""One result of each kind, on data of one shape."""

import functools

import numpy as np
import xarray as xr

import jaxfold as jf
from jaxfold._folding.catalogue import METHODS

from ..folding.dense import KEY, standard

COORDS = {"cost in $ or US$": ["$5 to $^", "<b>b</b>", "_c", "007"], "visit": ["1", "2", "10"]}
LABELS = np.array(["_first", "naïve", "$^$"])[standard()[1]]


@functools.cache
def results():
    X, y = standard()
    labelled, model = xr.DataArray(X, COORDS, ["subject", *COORDS]), jf.FLAD((2, 1))
    mixed, normal = jf.TensorMixed(None, (np.eye(4, 2), np.eye(3, 1))), jf.TensorNormal()
    return {
        "bootstrap": jf.bootstrap(model, labelled, LABELS, replicates=16, key=KEY),
        "selection": jf.select_dims(model, labelled, y, max_dims=(2, 1)),
        "test": jf.permutation_test(model, X, y, replicates=19, key=KEY),
        "asymptotics": jf.asymptotic_covariances(jf.FLAD((1,)).fit(X[:, 0], y), X[:, 0], y),
        "moments": jf.class_moments(X, y, 3),
        "mixed": jf.bootstrap(mixed, labelled, replicates=2, key=KEY),
        "normal": jf.bootstrap(normal, X, replicates=2, key=KEY, parametric=True),
        "models": (mixed, normal, *(method((2, 1), shrinkage=0.5) for method in METHODS.values())),
    }
