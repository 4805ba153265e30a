import dataclasses

import jax
import numpy as np
import pytest
from scipy.linalg import subspace_angles

import jaxfold as jf

OPTIONS = {"replicates": 500, "key": jax.random.key(0), "progress": False}


def from_fit(model, X, y):
    return jf.bootstrap(model, X, y, init=model.fit(X, y).bases, **OPTIONS)


@pytest.fixture(scope="module")
def result(data):
    return from_fit(jf.FLAD((2, 1)), data.X, data.y)


def test_variability_and_angles_follow_their_definitions(data, result):
    centred = data.X - data.X.mean(0)
    for mode, (bases, reference) in enumerate(zip(result.bases, result.fit.bases, strict=True)):
        gaps = np.linalg.norm(bases @ bases.mT - reference @ reference.T, axis=(1, 2))
        assert result.subspace_variability()[mode] == pytest.approx(gaps.mean())
        fibres = np.moveaxis(centred, mode + 1, -1).reshape(-1, len(reference))
        wanted = [subspace_angles(fibres @ basis, fibres @ reference)[0] for basis in bases[:5]]
        np.testing.assert_allclose(result.subspace_angles()[mode][:5], np.degrees(wanted), 1e-6)


def test_failed_replicates_do_not_count(result):
    failed = np.arange(500) == 0
    estimates = tuple(np.where(failed[:, None, None], np.nan, bases) for bases in result.bases)
    broken = dataclasses.replace(result, estimates=estimates, converged=~failed)
    assert np.isnan(broken.subspace_angles()[0]).tolist() == failed.tolist()
    assert broken.subspace_variability() == pytest.approx(result.subspace_variability(), rel=0.02)


def test_only_a_single_direction_gets_p_values(result):
    summary = result.summary()
    assert np.isnan(summary.columns["p-value"]).tolist() == [True] * 8 + [False] * 3
    assert np.isfinite(summary.columns["2.5%"]).all()
    assert "level_test" in summary
    assert np.isfinite(result.p_values()[0]).all()


def test_a_whole_mode_gets_no_figures(data):
    summary = from_fit(jf.FLAD((2, 1)), data.X[:, :2], data.y).summary()
    assert np.isnan(summary.columns["std. error"]).tolist() == [True] * 4 + [False] * 3
    assert "kept whole" in summary


def test_pbc_keeps_its_p_values_but_shuffled_pbc_loses_them():
    pbc, model, flattered, shown = jf.datasets.load_pbc(), jf.FLAD((1, 1), slices=8), [], []
    real = from_fit(model, pbc.X, pbc.y)
    assert real.summary().columns["p-value"][:3].tolist() == real.p_values()[0].ravel().tolist()
    for seed in range(20):
        shuffled = from_fit(model, pbc.X, np.random.default_rng(seed).permutation(pbc.y))
        flattered.append(shuffled.p_values()[0].min() <= 0.05)
        shown.append(bool({"p-value", "2.5%"} & set(shuffled.summary().columns)))
    assert np.mean(flattered) > 0.8
    assert np.mean(shown) <= 0.1


def test_variances_get_no_p_values(noise):
    result = jf.bootstrap(jf.TensorNormal(), noise.X[:60], **OPTIONS | {"replicates": 16})
    p_values = result.p_values()
    assert np.isfinite(p_values.coefficients).all()
    for matrix in p_values.covariances:
        assert np.isnan(matrix).tolist() == np.eye(len(matrix), dtype=bool).tolist()
    assert np.isnan(result.summary().columns["p-value"]).sum() == 7
    with pytest.raises(ValueError, match="Only folding models"):
        result.subspace_variability()
