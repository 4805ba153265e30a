"""jit, vmap, derivatives through a fit, and the bootstrap."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxfold as jf

from .dense import assert_trees_close, mixed, study


def growth_curves(n, own=False, spread=1.0):
    """One mode keeps compilation short."""
    rng = np.random.default_rng(0)
    times = np.arange(5.0) + own * rng.uniform(size=(n, 5))
    line = np.stack([np.ones_like(times), times], axis=-1)
    Y = (line @ (1 + spread * rng.normal(size=(n, 2, 1))))[..., 0] + rng.normal(size=(n, 5))
    design = (line if own else line[0],)
    return jf.TensorMixed(design, design, noise="isotropic"), Y


def test_float32_under_jit_and_vmap_with_a_failing_lane():
    data = study(60, modes=2)
    weights = np.stack([data.weights, np.ones(60), np.arange(60) % 2])  # The last has one group.

    @jax.jit
    def fit_lanes(model, Y, weights):
        return jax.vmap(lambda w: model.fit(Y, data.covariates, weights=w))(weights)

    fits = fit_lanes(mixed(data), data.Y * 1e-6, weights)
    assert fits.coefficients.dtype == jnp.float32
    assert fits.status.tolist() == [0, 0, jf.Status.NOT_FINITE]
    assert fits.converged.tolist() == [True, True, False]
    for lane in range(2):
        exact = mixed(data).fit(data.Y * 1e-6, data.covariates, weights=weights[lane])
        assert_trees_close(
            jax.tree.map(lambda x, i=lane: x[i], fits.estimates), exact.estimates, 2e-4
        )
        assert fits.bic[lane] == pytest.approx(exact.bic, rel=1e-5)


def test_mixed_fit_derivatives_in_data_weights_and_designs(x64):
    data = study(40, modes=2)

    @jax.jit
    def fit(model, Y, covariates, weights):
        result = model.fit(Y, covariates, weights=weights)
        return result.estimates, result.log_likelihood, result.random_effects

    model = mixed(data, noise=("full", "diagonal"), tolerance=1e-13)
    check_grads(fit, (model, data.Y, data.covariates, data.weights + 1), 1, ["rev"], eps=1e-6)


def test_normal_fit_derivatives(x64):
    Y = np.random.default_rng(0).normal(size=(9, 4, 3))

    @jax.jit
    def fit(Y, weights):
        return jf.TensorNormal(tolerance=1e-13).fit(Y, weights=weights).estimates

    check_grads(fit, (Y, np.ones(9)), order=1, eps=1e-6)


def test_forward_derivatives_with_own_designs_inside_and_on_the_boundary(x64):
    @jax.jit
    def fit_and_tangent(model, Y, direction):
        def fit(Y):
            result = model.fit(Y)
            return result.estimates, result.at_boundary

        return jax.jvp(fit, (Y,), (direction,), has_aux=True)

    direction = np.random.default_rng(1).normal(size=(30, 5))
    for spread in (1.0, 0.0):
        model, Y = growth_curves(30, own=True, spread=spread)
        _, tangent, at_boundary = fit_and_tangent(model, Y, direction)
        assert at_boundary == (spread == 0)
        up, down = (fit_and_tangent(model, Y + h * direction, direction)[0] for h in (1e-4, -1e-4))
        assert_trees_close(tangent, jax.tree.map(lambda a, b: (a - b) / 2e-4, up, down), 1e-4)


def test_a_failing_lane_leaves_a_shared_gradient_intact():
    Y = jnp.asarray(np.random.default_rng(0).normal(size=(12, 3)))

    @jax.jit
    @jax.grad
    def gradient(Y, weights):
        fits = jax.vmap(lambda w: jf.TensorNormal().fit(Y, weights=w))(weights)
        return jnp.where(fits.converged, fits.covariances[0][:, 0, 0], 0).sum()

    ours = gradient(Y, jnp.stack([jnp.ones(12), jnp.zeros(12).at[:2].set(6)]))
    expected = np.zeros(Y.shape)
    expected[:, 0] = 2 * (Y[:, 0] - Y[:, 0].mean()) / 12
    assert_trees_close(ours, expected, 1e-4)


def test_a_replicate_is_a_fit_on_its_rows():
    model, Y = growth_curves(30, own=True)
    boot = jf.bootstrap(model, Y, replicates=4, key=jax.random.key(0))
    assert boot.converged.all()
    rows = np.repeat(np.arange(30), np.asarray(boot.weights(3), int))
    design = (model.fixed[0][rows],)
    expected = jf.TensorMixed(design, design, noise="isotropic").fit(Y[rows]).estimates
    assert_trees_close(jax.tree.map(lambda x: x[3], boot.estimates), expected, 1e-7)


def test_large_replicates_match_weighted_least_squares():
    rng = np.random.default_rng(0)
    Y, X = rng.normal(size=(400, 140)), np.c_[np.ones(400), rng.normal(size=400)]
    boot = jf.bootstrap(jf.TensorNormal(), Y, X, replicates=4, key=jax.random.key(0))
    w = np.asarray(boot.weights(1), float)
    F = np.linalg.solve(X.T * w @ X, X.T * w @ Y)
    expected = F, (Y - X @ F).T * w @ (Y - X @ F) / 400
    assert_trees_close(jax.tree.map(lambda x: x[1], boot.estimates), expected, 1e-9)


def test_parametric_bootstrap_agrees_with_asymptotic_errors():
    model, Y = growth_curves(60)
    options = {"replicates": 512, "key": jax.random.key(0), "parametric": True}
    boot = jf.bootstrap(model, Y, **options)
    np.testing.assert_allclose(boot.standard_errors()[0], boot.fit.standard_errors(), rtol=0.1)
    assert "random_covariances" in boot.summary()
    with pytest.raises(ValueError, match="weights must be 0 or 1"):
        jf.bootstrap(model, Y, weights=np.full(60, 2), **options)


def test_derivatives_that_would_be_wrong_are_refused():
    Y = np.random.default_rng(0).standard_normal((30, 3, 2))

    def density(scale):
        random, noise = (np.eye(3, 1), np.eye(2, 1)), (scale * jnp.eye(3), np.eye(2))
        return jf.tensor_mixed_log_density(Y, 0.0, random, (np.eye(1), np.eye(1)), noise).sum()

    def fitted(scale):
        return jf.TensorNormal().fit(scale * jnp.asarray(Y)).log_likelihood

    with pytest.raises(ValueError, match="only two derivatives"):
        jax.eval_shape(jax.grad(jax.grad(jax.grad(density))), 1.0)
    with pytest.raises(ValueError, match="first derivatives only"):
        jax.eval_shape(jax.grad(jax.grad(fitted)), 1.0)
