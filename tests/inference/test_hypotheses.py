import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import jaxfold as jf
from jaxfold._folding.response import Classes
from jaxfold._folding.statistics import Statistics, survey_rows
from jaxfold._inference.null_model import null_model
from jaxfold._inference.shuffles import plan_shuffle
from jaxfold._inference.verdict import p_value

from .dense import flad_objective, frequencies

FLAD, KEY = jf.FLAD((2, 1)), jax.random.key(0)
OPTIONS = {"replicates": 19, "key": KEY, "progress": False}


def test_permutation_replicates_are_fits_to_shuffled_labels(data, tmp_path):
    X, y, _ = data
    test, shuffle = jf.permutation_test(FLAD, X, y, **OPTIONS), plan_shuffle(Classes(3, y), None)
    assert test.statistic == pytest.approx(-600 * flad_objective(X, y, test.fit.bases))
    assert test.p_value == 1 / 20
    for b in (0, 18):
        shuffled = y[np.asarray(shuffle.order(jax.random.fold_in(KEY, b)))]
        assert test.null_statistics[b] == pytest.approx(-600 * FLAD.fit(X, shuffled).objective)
    jf.save(tmp_path / "test", test)
    assert repr(jf.load(tmp_path / "test").summary()) == repr(test.summary())


def test_permutation_needs_groups_when_rows_repeat(noise):
    """The copies look like signal to a shuffle of rows. Shuffling subjects gives uniform ranks."""
    groups, ranks = np.arange(600) // 4, []
    for seed in range(20):
        chosen = np.random.default_rng(seed).choice(600, 150, replace=False)[groups]
        X, y = noise.X[chosen], noise.y[chosen]
        ranks.append(jf.permutation_test(FLAD, X, y, groups=groups, **OPTIONS).p_value)
    assert 0.3 < np.mean(ranks) < 0.7
    assert jf.permutation_test(FLAD, X, y, **OPTIONS).p_value == 1 / 20


def test_permutation_weights_equal_repeated_rows(noise):
    (X, y, _), weights = noise, frequencies(600)
    weighted = jf.permutation_test(FLAD, X, y, weights=weights, **OPTIONS)
    repeated = jf.permutation_test(FLAD, np.repeat(X, weights, 0), np.repeat(y, weights), **OPTIONS)
    np.testing.assert_array_equal(weighted.null_statistics, repeated.null_statistics)
    assert weighted.p_value == repeated.p_value
    with pytest.raises(ValueError, match="600 fractional values"):
        jf.permutation_test(FLAD, X, y, weights=np.full(600, 1.5), **OPTIONS)


def test_permutation_of_sir_under_jit_has_pillais_trace_for_statistic():
    X, y, _ = jf.simulate.folding(KEY, 60, (2,), (1,), n_classes=2, mean_signal=2)
    model = jf.FoldedSIR(1, n_classes=2)
    test = jax.jit(lambda X, y: jf.permutation_test(model, X, y, **OPTIONS))(jnp.asarray(X), y)
    residual = np.linalg.lstsq(np.c_[X, np.ones(60)], y)[1][0]
    assert test.statistic == pytest.approx(60 - residual / y.var(), rel=1e-4)
    assert (test.p_value.dtype, test.p_value) == (np.float32, pytest.approx(1 / 20))


@given(seed=st.integers(0, 10**6))
def test_groups_of_one_size_trade_whole_sets_of_responses(seed):
    groups = np.random.default_rng(seed).permutation(np.repeat(np.arange(6), [2, 2, 2, 3, 3, 1]))
    shuffle = plan_shuffle(Classes(13, np.arange(13)), groups.astype(np.int32))
    order, sizes = np.asarray(shuffle.order(jax.random.key(seed))), np.bincount(groups)
    assert sorted(order) == list(range(13))
    for group in range(6):
        (donor,) = set(groups[order[groups == group]])
        assert sizes[donor] == sizes[group]


def test_p_value_counts_ties_and_refuses_many_failures():
    null = np.array([1.0, 2 - 1e-13, 3, *[0] * 36, np.nan])
    assert p_value(np.array(2.0), null, np.array(100.0)) == 3 / 40
    with pytest.raises(ValueError, match=r"\(3 of 42\).*more shrinkage"):
        p_value(np.array(2.0), np.append(null, [np.nan] * 2), np.array(100.0))


def test_envelope_test(data):
    X, y, _ = data
    held, felad = jf.envelope_test(FLAD, X, y, **OPTIONS), jf.FELAD((2, 1)).fit(X, y)
    assert held.statistic == pytest.approx(2 * (held.fit.log_likelihood - felad.log_likelihood))
    assert held.degrees_of_freedom == held.fit.n_parameters - felad.n_parameters
    assert held.p_value > 0.05
    assert stats.kstest(held.null_statistics, "chi2", (20,)).pvalue > 0.01
    sheared = X + X[:, :1]  # Keeps FLAD true, but not FELAD.
    assert jf.envelope_test(FLAD, sheared, y, **OPTIONS).p_value == 1 / 20
    with pytest.raises(ValueError, match="not valid under shrinkage"):
        jf.envelope_test(jf.FLAD((2, 1), shrinkage=0.1), X, y, **OPTIONS)


def test_level_test_finds_the_idle_level():
    X, y, truth = jf.simulate.folding(jax.random.key(5), 600, (3, 3), (2, 1))
    idle = 0.8 * X[:, :1] + np.random.default_rng(0).normal(size=(600, 1, 3))
    X, coords = np.concatenate([X, idle], axis=1), {"marker": list("abcd"), "visit": [0, 1, 2]}
    test = jf.level_test(FLAD, X, y, mode="marker", coords=coords, **OPTIONS)
    assert (test.p_value <= 0.05).tolist() == [True, True, True, False]
    assert test.summary().columns["marker"] == list("abcd")

    def without_it(t):
        return flad_objective(X[:, :3], y, (t[:6].reshape(3, 2), t[6:, None]))

    restricted = optimize.minimize(without_it, np.append(*truth)).fun
    assert test.statistic[3] == pytest.approx(600 * (restricted - test.fit.objective), abs=1e-3)
    alone = [
        jf.level_test(FLAD, X, y, mode=0, level=-1, **OPTIONS | {"key": jax.random.key(seed)})
        for seed in range(5)
    ]
    assert alone[0].p_value == test.p_value[3]
    null = np.concatenate([one.null_statistics for one in alone])
    assert stats.kstest(null, "chi2", (2,)).pvalue > 0.01


def test_level_test_refusals(data):
    X, y, _ = data
    with pytest.raises(ValueError, match="level must be a position below 3"):
        jf.level_test(FLAD, X, y, mode=1, level=3, **OPTIONS)
    with pytest.raises(ValueError, match="Names come from coords"):
        jf.level_test(FLAD, X, y, mode="marker", **OPTIONS)
    with pytest.raises(ValueError, match="combinations of the others"):
        jf.level_test(FLAD, X - X.mean(1, keepdims=True), y, mode=0, **OPTIONS)
    with pytest.raises(ValueError, match="keeps all of mode 0"):
        jf.level_test(FLAD, X * np.array([1, 1, 0, 0])[None, :, None], y, mode=0, **OPTIONS)
    with pytest.raises(ValueError, match="needs the likelihood"):
        jf.level_test(jf.FoldedSIR((1, 1)), X, y, mode=0, **OPTIONS)


def test_rebuilt_data_keep_the_size_of_an_outlier(x64):
    """Least squares draws in a row that is far out in both parts, which would thin the tails."""
    X, y, bases = jf.simulate.folding(KEY, 300, (4, 3), (1, 1), correlation=0)
    direction = np.kron(*bases)[:, 0]
    rows, aside = X.reshape(300, -1).copy(), np.linalg.svd(direction[None])[2][-1]
    rows[0] = 12 * direction + 10 * aside
    survey = survey_rows(rows.reshape(X.shape), Classes(3, y), np.ones(300))
    null = null_model(Statistics(survey.form, survey.target, None, survey.sample), bases, False)
    design = np.c_[np.ones(300), rows @ direction]
    plain = (rows - design @ np.linalg.lstsq(design, rows)[0])[0] @ aside
    assert plain < 9
    assert 9.5 < null.residuals[0] @ aside < 12


def test_rebuilt_data_ignore_the_units_of_the_levels(data):
    """With more than one folded cell, each draw also depends on how the bases are rotated."""
    model, units = jf.FLAD((1, 1)), np.geomspace(1e-2, 1e2, data.X.shape[1])[None, :, None]
    plain, scaled = (
        jf.level_test(model, X, data.y, mode=0, level=0, **OPTIONS).null_statistics
        for X in (data.X, units * data.X)
    )
    np.testing.assert_allclose(scaled, plain, atol=1e-5)
