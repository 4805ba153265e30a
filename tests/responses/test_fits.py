"""Fits against dense formulas and R. Each distinct shape costs a compilation, so few are used."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2

import jaxfold as jf

from . import dense
from .dense import assert_trees_close, kron, mixed, study

DATA = Path(__file__).parents[1] / "data"
REFERENCE = json.loads((DATA / "reference.json").read_text())

MANY, FEW = 300, 22  # Either side of the 24 cells, where the fit switches to a pooled scatter.


def fitted(data, model=None):
    return (model or mixed(data)).fit(data.Y, data.covariates, weights=data.weights)


def parts(fit):
    if isinstance(fit, jf.TensorNormalFit):
        return None, (), fit.covariances
    return fit.random, fit.random_covariances, fit.noise_covariances


def assert_is_maximum(data, fit):
    """The dense likelihood has this value, and meets the conditions for a constrained maximum."""
    random, core, noise = parts(fit)
    regression = dense.least_squares(data, random, core, noise)
    assert_trees_close(fit.coefficients.ravel(), regression.coefficients, 1e-9)
    assert_trees_close(fit.mean, regression.means, 1e-9)
    densities = dense.log_density(data.Y, regression.means, random, core, noise)
    assert fit.log_likelihood == pytest.approx(data.weights @ densities, rel=1e-11)
    core_scores, noise_scores = dense.covariance_scores(data, regression.means, random, core, noise)
    small = 1e-6 * data.weights.sum()
    for score, matrix, kind in zip(noise_scores, noise, fit.noise, strict=True):
        free = {"full": score @ matrix, "diagonal": np.diag(score @ matrix)}
        np.testing.assert_allclose(free.get(kind, np.trace(score @ matrix)), 0, atol=small)
    for score, matrix in zip(core_scores, core, strict=True):
        np.testing.assert_allclose(score @ matrix, 0, atol=small)
        assert np.linalg.eigvalsh(score)[-1] < small
    for matrix in (*core[1:], *noise[1:]):
        assert np.diag(matrix).mean() == pytest.approx(1)
    return regression


CASES = {
    "pooled": (study(MANY), {}),
    "rows": (study(FEW, seed=1), {"noise": ("full", "diagonal", "isotropic")}),
    "subject-specific": (study(40, own=("fixed", "random"), modes=2), {}),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    data, options = CASES[request.param]
    return data, fitted(data, mixed(data, **options))


def test_mixed_fit_maximises_the_dense_likelihood(case):
    assert case[1].converged
    assert_is_maximum(*case)


def test_random_effects_are_the_dense_predictions(case):
    data, fit = case
    R, effects, variances, values = kron(fit.random_covariances), [], [], []
    for i, residual in enumerate((data.Y - fit.mean).reshape(len(data.Y), -1)):
        B = dense.of_subject(data.random, i)
        gain = np.linalg.solve(dense.covariance(*parts(fit), i), B @ R).T
        effects.append(gain @ residual)
        variances.append(np.diag(R - gain @ B @ R))
        values.append(fit.mean[i].ravel() + B @ effects[-1])
    ours = fit.random_effects, fit.random_effect_variances(), fit.fitted_values()
    for actual, expected in zip(ours, (effects, variances, values), strict=True):
        assert_trees_close(actual.reshape(len(data.Y), -1), np.array(expected), 1e-9)


@pytest.mark.parametrize("name", ["pooled", "subject-specific"])
def test_standard_errors_and_wald_tests_are_the_dense_ones(name):
    data = CASES[name][0]
    fit = fitted(data)
    F, covariance, _ = dense.least_squares(data, *parts(fit))
    assert_trees_close(fit.coefficient_covariance(), covariance, 1e-9)
    assert_trees_close(fit.standard_errors().ravel(), np.sqrt(np.diag(covariance)), 1e-9)
    k, tests = len(F) // 2, fit.wald_tests()
    statistic = F[k:] @ np.linalg.solve(covariance[k:, k:], F[k:])
    assert tests.statistic[1] == pytest.approx(statistic, rel=1e-9)
    assert tests.p_value[1] == pytest.approx(chi2.sf(statistic, k), rel=1e-6, abs=0)


def test_new_subjects_are_scored_with_their_own_designs():
    fit, new = (
        fitted(CASES["subject-specific"][0]),
        study(7, own=("fixed", "random"), seed=3, modes=2),
    )
    cores = new.covariates @ fit.coefficients.reshape(2, -1)
    means = [dense.of_subject(new.fixed, i) @ core for i, core in enumerate(cores)]
    means, model = np.reshape(means, new.Y.shape), (new.random, *parts(fit)[1:])
    arguments, designs = (new.Y, new.covariates), {"fixed": new.fixed, "random": new.random}
    expected = dense.log_density(new.Y, means, *model)
    assert_trees_close(fit.log_density(*arguments, **designs), expected, 1e-10)
    distances = 2 * (dense.log_density(means, means, *model) - expected)
    scores = fit.outlier_scores(*arguments, **designs)
    assert_trees_close(scores.statistic, distances, 1e-9)
    np.testing.assert_allclose(scores.p_value, chi2.sf(distances, 12), rtol=1e-6)
    with pytest.raises(ValueError, match="own design as fixed="):
        fit.log_density(*arguments)
    with pytest.raises(ValueError, match="covariates must match the fit"):
        fit.log_density(new.Y, **designs)
    with pytest.raises(ValueError, match=r"pass Y\[None\]"):
        fit.log_density(new.Y[0])


def test_predicting_the_fitted_subjects_repeats_their_effects():
    data = study(MANY)
    fit = fitted(data)
    assert_trees_close(fit.predict_random_effects(*data[:2]), fit.random_effects, 1e-10)


@pytest.mark.parametrize(("n", "own"), [(MANY, ()), (FEW, ("fixed",))])
def test_normal_fit_maximises_the_dense_likelihood(n, own):
    data = study(n, own, modes=2 if own else 3)
    fit = fitted(data, jf.TensorNormal(data.fixed))
    covariance = assert_is_maximum(data, fit).covariance
    assert_trees_close(fit.standard_errors().ravel(), np.sqrt(np.diag(covariance)), 1e-9)
    assert fit.n_parameters == (12 + 10 + 6 - 1 if own else 24 + 10 + 6 + 3 - 2)


def test_many_subject_specific_coefficients_use_conjugate_gradients():
    rng = np.random.default_rng(0)
    fixed = rng.normal(size=(12, 15, 13)), rng.normal(size=(12, 10))
    data = study(12)._replace(Y=rng.normal(size=(12, 15, 12)), fixed=fixed, weights=np.ones(12))
    fit = fitted(data, jf.TensorNormal(fixed, noise="diagonal"))
    assert fit.coefficients.size > 256
    expected = dense.least_squares(data, *parts(fit)).coefficients
    assert_trees_close(fit.coefficients.ravel(), expected, 1e-9)


def test_normal_fit_matches_tensr():
    Y, reference = np.load(DATA / "matrix_normal.npy"), REFERENCE["r_tensr_1.0.2"]["matrix"]
    fit = jf.TensorNormal().fit(Y)
    assert fit.log_likelihood == pytest.approx(reference["log_likelihood"], abs=1e-8)
    assert_trees_close(fit.mean, Y.mean(0), 1e-12)
    expected = reference["scale"] * kron(list(map(np.array, reference["covariances"])))
    assert_trees_close(kron(fit.covariances), expected, 1e-6)


def test_mixed_fit_matches_lme4(outside_data):
    Y = pd.read_csv(outside_data / "sleepstudy.csv")["Reaction"].to_numpy().reshape(18, 10)
    line, lme4 = (np.c_[np.ones(10), np.arange(10)],), REFERENCE["r_lme4_sleepstudy_ml"]
    fit = jf.TensorMixed(line, line, noise="isotropic").fit(Y)
    assert fit.log_likelihood == pytest.approx(lme4["log_likelihood"], abs=1e-8)
    assert fit.aic == pytest.approx(12 - 2 * lme4["log_likelihood"])
    assert fit.bic == pytest.approx(6 * np.log(18) - 2 * lme4["log_likelihood"])
    ours = {
        "coefficients": fit.coefficients,
        "standard_errors": fit.standard_errors(),
        "noise_variance": np.diag(fit.noise_covariances[0]),
        "random_covariance": fit.random_covariances[0],
        "first_subject_random_effects": fit.random_effects[0],
    }
    for name, value in ours.items():
        np.testing.assert_allclose(value, lme4[name], rtol=1e-5, err_msg=name)


@given(st.integers(0, 2**31), st.sampled_from([1e-6, 1e6]))
def test_units_and_row_order_do_not_matter(seed, scale):
    data = study(MANY, seed=seed)
    fit, order = fitted(data), np.random.default_rng(seed).permutation(MANY)
    other = fitted(dense.Study(scale * data.Y[order], data[1][order], data[2][order], *data[3:]))
    F, R, E = other.estimates
    restored = F / scale, (R[0] / scale**2, *R[1:]), (E[0] / scale**2, *E[1:])
    assert_trees_close(restored, fit.estimates, 1e-7)


def test_weights_are_repeated_rows():
    data = study(MANY)
    weights = np.random.default_rng(0).multinomial(MANY, np.full(MANY, 1 / MANY))
    rows = np.repeat(np.arange(MANY), weights)
    repeated = fitted(dense.Study(data.Y[rows], data.covariates[rows], None, *data[3:]))
    fit = fitted(data._replace(weights=weights))
    assert_trees_close((fit.estimates, fit.bic), (repeated.estimates, repeated.bic), 1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_data_without_random_effects_give_a_converged_fit(seed):
    data = study(MANY, seed=seed, signal=0.0)
    fit = fitted(data)
    assert fit.converged
    assert_is_maximum(data, fit)


def test_zero_random_variance_is_a_boundary_fit():
    """Subjects that vary less along the random design than noise alone would make them."""
    data = study(MANY, signal=0.0)
    B, Y = kron(data.random), np.random.default_rng(0).normal(size=(MANY, 24))
    data = data._replace(Y=(Y - 0.5 * Y @ B @ np.linalg.pinv(B)).reshape(data.Y.shape))
    fit, separable = fitted(data), fitted(data, jf.TensorNormal(data.fixed))
    assert fit.converged
    assert fit.at_boundary
    assert not fit.random_covariances[0].any()
    assert not fit.random_effects.any()
    assert fit.log_likelihood == pytest.approx(separable.log_likelihood, rel=1e-12)
    assert_trees_close(fit.standard_errors(), separable.standard_errors(), 1e-7)
    assert "Boundary fit" in fit.summary()


def test_random_effects_far_stronger_than_the_noise():
    data = study(MANY)
    effects = np.random.default_rng(1).normal(size=(MANY, 4)) @ kron(data.random).T
    fits = [fitted(data._replace(Y=data.Y + s * effects.reshape(data.Y.shape))) for s in (1e4, 1e5)]
    assert all(fit.converged for fit in fits)
    assert_trees_close(fits[1].noise_covariances, fits[0].noise_covariances, 1e-4)


def test_uncentred_designs_and_a_large_mean_cost_no_accuracy():
    data = study(MANY)
    shear = np.array([[1, 2e3], [0, 1]])
    shift = 1e6 * kron(data.fixed).sum(1).reshape(dense.SHAPE)
    moved = data._replace(
        Y=data.Y + shift,
        covariates=data.covariates @ shear,
        random=(data.random[0] @ shear, *data.random[1:]),
    )
    fit, other = fitted(data), fitted(moved)
    assert other.log_likelihood == pytest.approx(fit.log_likelihood, rel=1e-9)
    assert_trees_close(other.mean - shift, fit.mean, 1e-6)


def test_an_unfinished_fit_warns():
    with pytest.warns(jf.ConvergenceWarning, match="max_iterations") as caught:
        fit = jf.TensorNormal(max_iterations=2).fit(np.load(DATA / "matrix_normal.npy"))
    assert caught[0].filename == __file__
    assert (fit.status, fit.n_iterations) == (jf.Status.MAX_ITERATIONS, 2)


def test_labels_reach_the_summary_and_order_new_data():
    coords = {"lead": list("abcd"), "day": list("vwxyz")}
    Y = xr.DataArray(np.load(DATA / "matrix_normal.npy"), coords, ("subject", *coords))
    covariates = pd.DataFrame({"intercept": 1.0, "treated": np.arange(60) % 2})
    fit = jf.TensorNormal().fit(Y, covariates)
    table = fit.summary().to_pandas().set_index("coefficient")
    difference = Y.values[1::2, 1, 2].mean() - Y.values[::2, 1, 2].mean()
    assert table.loc["treated, b, x", "estimate"] == pytest.approx(difference)
    assert "Wald test of treated" in fit.summary()
    entries = fit.describe_estimates(None)
    assert len(entries["entry"]) == sum(leaf.size for leaf in jax.tree.leaves(fit.estimates))
    assert (entries["parameter"][-2], entries["entry"][-2]) == ("covariances[day]", "z, y")
    shuffled = fit.log_density(
        Y[:, ::-1].transpose("subject", "day", "lead"), covariates.iloc[:, ::-1]
    )
    assert shuffled.sum() == pytest.approx(fit.log_likelihood)
