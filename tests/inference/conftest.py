import jax
import pytest

import jaxfold as jf


@pytest.fixture(scope="package", autouse=True)
def _release_compiled_code():
    """These files share their shapes, so compiled code is kept until the last of them ends."""
    yield
    jax.clear_caches()


@pytest.fixture(scope="package")
def population():
    return jf.simulate.folding_population(jax.random.key(3), (4, 3), (2, 1), envelope=True)


@pytest.fixture(scope="package")
def data(population):
    return population.sample(jax.random.key(0), 600)


@pytest.fixture(scope="package")
def noise():
    quiet = {"mean_signal": 0, "covariance_signal": 0}
    return jf.simulate.folding(jax.random.key(1), 600, (4, 3), (1, 1), **quiet)
