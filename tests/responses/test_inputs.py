"""Bad input is refused with its cause, and Tucker designs."""

import numpy as np
import pytest
from tensorly.decomposition import partial_tucker

import jaxfold as jf

from .dense import assert_trees_close

rng = np.random.default_rng(0)
Y = rng.normal(size=(20, 4, 3))
B = rng.normal(size=(4, 2)), rng.normal(size=(3, 2))
LINE = np.c_[np.ones(4), np.arange(4)]
AGE = rng.normal(size=20)
OWN_LINES = np.stack([np.ones((20, 4)), rng.normal(size=(20, 4))], axis=-1)
WITH_AGE = np.stack([np.ones((20, 4)), np.outer(AGE, np.ones(4))], axis=-1)


def with_cell(value):
    changed = Y.copy()
    changed[2, 1, 0] = value
    return changed


def vectors(random, noise):
    return jf.TensorMixed(None, (random,), noise).fit(Y[:, :, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jf.TensorNormal().fit(with_cell(np.nan)), r"1 non-finite .* Y\[2, 1, 0\]"),
        (lambda: jf.TensorNormal().fit(np.ma.masked_equal(with_cell(9), 9)), "masked"),
        (lambda: jf.TensorNormal().fit(Y[:2]), "Too few subjects.*at least 3"),
        (lambda: jf.TensorNormal().fit(Y[:4, :, 0]), "Too few subjects.*at least 5"),
        (lambda: jf.TensorNormal().fit(Y, weights=np.full(20, 0.05)), "frequencies"),
        (lambda: jf.TensorNormal().fit(Y, weights=9 * (np.arange(20) < 2)), "Too few subjects"),
        (lambda: jf.TensorNormal().fit(Y, np.ones((19, 2))), r"shape \(20, c\)"),
        (lambda: jf.TensorNormal().fit(Y, np.ones((20, 2))), "covariates is rank-deficient"),
        (lambda: jf.TensorNormal((B[0], np.ones((3, 2)))).fit(Y), r"design\[1\] is rank-def"),
        (lambda: jf.TensorNormal(B[::-1]).fit(Y), r"\(3, 4\) rows.*\(4, 3\)"),
        (lambda: jf.TensorNormal((2, 2)), "tucker_design"),
        (lambda: jf.TensorNormal(max_iterations=0), "max_iterations"),
        (lambda: jf.TensorNormal(tolerance=-1.0), "tolerance"),
        (lambda: jf.TensorNormal((WITH_AGE, B[1])).fit(Y, np.c_[AGE**0, AGE]), "multiplied out"),
        (lambda: jf.TensorNormal((WITH_AGE[:7], B[1])).fit(Y), "for 7 subjects"),
        (lambda: jf.TensorMixed(B, None), "use jf.TensorNormal"),
        (lambda: jf.TensorMixed(B, B, noise="banded"), "noise must be one of"),
        (lambda: jf.TensorMixed(B, B, noise=["full"]), "each of the 2 modes"),
        (lambda: jf.TensorMixed(B, (B[0], 0 * B[1])).fit(Y), r"random\[1\] is rank-def"),
        (lambda: jf.TensorMixed(B, (B[0], np.eye(3))).fit(Y), r"random\[1\] is square"),
        (lambda: vectors(LINE, "full"), "not identified"),
        (lambda: vectors(np.eye(4), "isotropic"), "not identified"),
        (lambda: vectors(np.eye(4)[:, :2], "diagonal"), "not identified"),
        (lambda: vectors(OWN_LINES, "full"), "not identified"),
        (lambda: jf.TensorMixed(None, (LINE, [[1]])).fit(Y[:, :, :1]), "not identified"),
        (lambda: jf.tucker_design(Y, (5, 2)), r"\(5, 2\) do not suit .* \(4, 3\)"),
        (lambda: jf.tucker_design(Y, (0, 2)), "at least 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "degenerate",
    [
        Y - Y.mean(1, keepdims=True),
        Y[:, [0, 1, 2, 2]],
        np.where(np.arange(3) == 0, 0.1, Y),
        np.zeros_like(Y),
    ],
    ids=["average-referenced", "duplicated", "constant level", "all zero"],
)
def test_a_singular_covariance_is_explained(degenerate):
    with pytest.raises(ValueError, match="became singular"):
        jf.TensorNormal().fit(degenerate)


def test_array_types_and_one_channel_in_other_units():
    image = rng.integers(0, 256, Y.shape).astype(np.uint8)
    fit = jf.TensorNormal().fit(image.astype(float))
    for same in (image, image.tolist(), np.asfortranarray(image)):
        assert_trees_close(jf.TensorNormal().fit(same).estimates, fit.estimates, 1e-12)
    units = np.array([1, 1e8, 1, 1])
    scaled = jf.TensorNormal().fit(image * units[:, None]).covariances[0]
    assert_trees_close(scaled / np.outer(units, units), fit.covariances[0], 1e-8)


def test_tucker_design_matches_tensorly():
    signal = np.einsum("nab,ia,jb->nij", rng.normal(size=(20, 2, 2)), *B)
    data, weights = Y + signal + 3, rng.integers(0, 3, 20)
    rows = np.repeat(data, weights, axis=0)
    for center in (False, True):
        ours = jf.tucker_design(data, (2, 2), center=center, weights=weights)
        target = rows - center * rows.mean(0)
        (_, theirs), _ = partial_tucker(target, [2, 2], [1, 2], n_iter_max=200, tol=0)
        assert_trees_close([a @ a.T for a in ours], [a @ a.T for a in theirs], 1e-6)
