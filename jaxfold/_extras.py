"""Name the extra that supplies a missing optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that `extra` supplies."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, from jaxfold's '{extra}' extra. "
            f'In a clone of jaxfold, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
