import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.datasets import load_iris

import jaxfold as jf
from jaxfold._folding.response import Classes
from jaxfold._inference.cross_validation import deal_folds
from jaxfold._inference.grid import largest_dims
from jaxfold._inference.prediction_loss import Losses

from .dense import covariance, flad_objective, frequencies

REFERENCE = json.loads((Path(__file__).parents[1] / "data" / "reference.json").read_text())
MODEL = jf.FLAD((1, 1))


def select(X, y, model=MODEL, **options):
    return jf.select_dims(model, X, y, progress=False, **options)


def test_bic_finds_the_dims_and_returns_the_plain_fit(data):
    X, y, _ = data
    selection, direct = select(X, y), jf.FLAD((2, 1)).fit(X, y)
    assert (selection.dims, selection.criterion, selection.has_signal) == ((2, 1), "bic", True)
    assert selection.fit.model == direct.model
    for found, wanted in zip(selection.fit.bases, direct.bases, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)
    np.testing.assert_allclose(selection.fit.predict_proba(X), direct.predict_proba(X), atol=1e-6)
    assert selection.scores.min() == pytest.approx(direct.bic)


def test_table_has_every_candidate_between_no_signal_and_the_full_model(data, tmp_path):
    X, y, _ = data
    selection, rows = select(X, y, criterion="aic"), X.reshape(len(X), -1)
    pooled = stats.multivariate_normal(rows.mean(0), covariance(rows)).logpdf(rows).sum()
    assert selection.candidates.tolist() == [[0, 0], *map(list, np.add(list(np.ndindex(4, 3)), 1))]
    assert selection.log_likelihoods[0] == pytest.approx(pooled)
    assert selection.log_likelihoods[-1] == pytest.approx(pooled - 300 * flad_objective(X, y))
    assert selection.n_parameters[[0, -1]].tolist() == [90, 270]
    np.testing.assert_allclose(
        selection.scores, 2 * (selection.n_parameters - selection.log_likelihoods)
    )
    jf.save(tmp_path / "selection", selection)
    assert repr(jf.load(tmp_path / "selection").summary()) == repr(selection.summary())
    assert "no signal" in selection.summary()


@pytest.mark.filterwarnings("ignore:No candidate beats")
@given(seed=st.integers(0, 10**6))
def test_flad_likelihood_never_falls_as_dims_grow(noise, seed):
    """Pure noise has the most local optima."""
    y = np.random.default_rng(seed).permutation(noise.y)
    grid = select(noise.X, y).log_likelihoods[1:].reshape(4, 3)
    assert min(np.diff(grid, axis=0).min(), np.diff(grid, axis=1).min()) > -1e-6


def test_parameter_counts_are_those_of_r_ldr():
    X, y = load_iris(return_X_y=True)
    selection = select(X, y, jf.FLAD(1), max_dims=2)
    reference = REFERENCE["r_ldr_1.3.3_divisor_n_minus_1"]["iris"]
    assert selection.n_parameters.tolist() == [reference[f"d{d}"]["numpar"] for d in range(3)]
    assert "edge of the grid" in selection.summary()


@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_noise_is_reported_as_no_signal(noise, criterion):
    with pytest.warns(UserWarning, match="No candidate beats"):
        selection = select(noise.X, noise.y, criterion=criterion)
    assert not selection.has_signal
    assert selection.dims == (1, 1)


@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_weights_equal_repeated_rows(data, criterion):
    (X, y, _), weights = data, frequencies(600)
    weighted = select(X, y, criterion=criterion, weights=weights)
    repeated = select(np.repeat(X, weights, 0), np.repeat(y, weights), criterion=criterion)
    np.testing.assert_allclose(weighted.scores, repeated.scores, rtol=1e-5)


def test_cross_validation_equals_fits_that_never_saw_the_held_out_rows(data):
    X, y, _ = data
    selection = select(X, y, criterion="cv")
    assert selection.dims == (2, 1)
    forecasts, truth = np.empty((2, 600, 3)), np.eye(3)[y]
    for fold in deal_folds(Classes(3, y), np.ones(600), None, 5, jax.random.key(0)) > 0:
        hidden = np.where(fold[:, None, None], 0, X)
        fit = jf.FLAD((2, 1)).fit(hidden, y, weights=~fold)
        forecasts[0, fold], forecasts[1, fold] = truth[~fold].mean(0), fit.predict_proba(X)[fold]
    blends = np.linspace(0, 1, 2001)[:, None, None]
    brier = np.sum(((1 - blends) * forecasts[0] + blends * forecasts[1] - truth) ** 2, 2).mean(1)
    np.testing.assert_allclose(selection.scores[[0, 4]], [brier[0], brier.min()], rtol=1e-5)
    np.testing.assert_array_equal(selection.scores, select(X, y, criterion="cv").scores)
    assert select(X, y, criterion="cv", key=jax.random.key(1)).scores[4] != selection.scores[4]


def test_groups_keep_copies_of_a_subject_from_passing_as_signal(noise):
    X, y, groups = np.repeat(noise.X[:150], 4, 0), np.repeat(noise.y[:150], 4), np.arange(600) // 4
    assert select(X, y, criterion="cv").has_signal
    with pytest.warns(UserWarning, match="No candidate beats"):
        selection = select(X, y, groups=groups)
    assert (selection.criterion, selection.dims) == ("cv", (1, 1))


@given(seed=st.integers(0, 10**6), folds=st.integers(2, 6), grouped=st.booleans())
def test_folds_share_out_the_weights(seed, folds, grouped):
    generator = np.random.default_rng(seed)
    codes, weights = generator.integers(3, size=80), generator.choice([0, 0.5, 1, 2.5], 80)
    groups = generator.integers(20, size=80) if grouped else None
    held_out = deal_folds(Classes(3, codes), weights, groups, folds, jax.random.key(seed))
    np.testing.assert_allclose(held_out.sum(0), weights)
    if grouped:
        assert all(np.count_nonzero(held_out[:, groups == g].sum(1)) <= 1 for g in range(20))
    else:
        held_out = deal_folds(Classes(3, codes), np.ones(80), None, folds, jax.random.key(seed))
        assert np.ptp(held_out @ np.eye(3)[codes], axis=0).max() <= 2


def test_paired_errors_are_those_of_a_t_test():
    values = np.random.default_rng(0).random((2, 40))
    wanted = stats.sem(values[1] - values[0])
    assert Losses(values, np.ones(40), None).errors_against(0)[1] == pytest.approx(wanted)
    tripled = Losses(np.repeat(values, 3, 1), np.ones(120), np.arange(120) // 3)
    assert tripled.errors_against(0)[1] == pytest.approx(wanted)


def test_tests_run_in_order_of_size_and_stop_at_the_true_dims(data):
    X, y, _ = data
    selection = select(X, y, criterion="lrt", replicates=39, alpha=0.025)
    assert selection.dims == (2, 1)
    reached = np.isfinite(selection.scores)
    assert selection.n_parameters[reached].max() <= selection.n_parameters[~reached].min()
    gap = flad_objective(X, y, selection.fit.bases) - flad_objective(X, y)
    assert selection.details[0][[0, 4]] == pytest.approx([-600 * flad_objective(X, y), 600 * gap])
    assert "in order of parameter count" in selection.summary()


def test_bootstrap_stability_finds_the_dims(data):
    selection = select(data.X, data.y, criterion="bootstrap", max_dims=(4, 2), replicates=16)
    instability = selection.details[0][1:].reshape(4, 2)
    assert selection.dims == (2, 1)
    assert instability[1, 0] < 0.05 < instability[2, 0]
    assert instability[3, 0] > 0.05  # Keeping a whole mode earns nothing.


def test_likelihood_is_withheld_under_shrinkage(data):
    weights = np.where((data.y == 0) & (np.arange(600) > 50), 0, 1)  # Too few for larger dims
    selection = select(data.X, data.y, weights=weights)
    shrunk = selection.shrinkages > 0
    assert selection.criterion == "cv"
    assert 0 < shrunk.sum() < 12
    assert np.isnan(selection.log_likelihoods).tolist() == shrunk.tolist()
    assert "not valid under shrinkage" in selection.summary()
    by_bic = select(data.X, data.y, weights=weights, criterion="bic")
    assert np.isnan(by_bic.scores).tolist() == shrunk.tolist()
    with pytest.raises(ValueError, match="every candidate.*cv"):
        select(data.X, data.y, weights=(np.arange(600) < 24), criterion="bic")


def test_ranks_bound_the_grid(data):
    selection = select(data.X - data.X.mean(1, keepdims=True), data.y, max_dims=(4, 1))
    assert selection.candidates.max(0).tolist() == [3, 1]
    assert selection.n_parameters[0] == 9 + 45


def test_a_method_without_likelihood_on_slices_in_float32(data):
    y = data.X[:, 0, 0] + 0.1 * np.random.default_rng(0).normal(size=600)
    model = jf.FoldedSIR((1, 1), slices=3)
    selection = select(jnp.asarray(data.X), y, model, max_dims=(3, 1))
    assert (selection.dims, selection.criterion) == ((1, 1), "cv")
    assert selection.log_likelihoods is None
    assert "Left out: (3, 1)" in selection.summary()  # Three slices cannot identify it.
    assert isinstance(selection.scores, jax.Array)
    assert selection.scores.dtype == selection.fit.bases[0].dtype == np.float32
    assert jf.subspace_distance(selection.fit.bases, (np.eye(4, 1), np.eye(3, 1))) < 0.2


@pytest.mark.parametrize(
    ("shape", "dims", "wanted"),
    [
        ((5, 4), (1, 1), (5, 4)),
        ((10, 10), (1, 7), (5, 7)),
        ((8, 8, 8), (1, 1, 1), (3, 3, 3)),
        ((64, 256), (1, 1), (3, 3)),
    ],
)
def test_default_grid_stays_small(shape, dims, wanted):
    assert largest_dims(jf.FLAD(dims), None, shape, shape) == wanted


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "gcv"}, "criterion must be one of"),
        ({"max_dims": (5, 1)}, r"max_dims=\(5, 1\) does not fit"),
        ({"max_dims": 0}, "max_dims"),
        ({"criterion": "bic", "model": jf.FoldedDR((1, 1))}, "needs a likelihood"),
        ({"criterion": "aic", "groups": np.arange(600) // 2}, "not valid with groups"),
        ({"criterion": "lrt", "replicates": 10}, "at least 19"),
        ({"groups": np.arange(600) // 200}, "more than the 3 groups"),
        ({"groups": np.zeros(600)}, "only one group"),
        ({"model": jf.TensorNormal()}, "takes a folding model"),
    ],
)
def test_bad_arguments(data, options, message):
    with pytest.raises(ValueError, match=message):
        select(data.X, data.y, **options)


def test_tracing_is_refused(data):
    with pytest.raises(ValueError, match="cannot run under jit"):
        jax.jit(lambda X: select(X, data.y).scores)(data.X)
