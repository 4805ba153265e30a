import pytest


@pytest.fixture(scope="module", autouse=True)
def _compile_quickly(quick_compilation):
    """These problems are tiny, so nearly all their time would go to optimising machine code."""
