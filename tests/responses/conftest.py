import jax
import pytest


@pytest.fixture(scope="module", autouse=True)
def _compile_quickly():
    """These problems are tiny, so nearly all their time would go to optimising machine code."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
