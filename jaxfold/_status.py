"""How an iterative fit ended."""

import enum
import itertools
import sys
import traceback
import warnings
from typing import Any


class Status(enum.IntEnum):
    """The codes in a result's `status`. They are integers, so they batch under `vmap`."""

    CONVERGED = 0
    MAX_ITERATIONS = 1
    STALLED = 2
    NOT_FINITE = 3

    @property
    def message(self) -> str:
        """What the code means, and what to do about it."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "converged",
    Status.MAX_ITERATIONS: "stopped at the iteration limit; raise max_iterations",
    Status.STALLED: (
        "stalled away from an optimum; the criterion may be unbounded or too ill-conditioned "
        "for this precision"
    ),
    Status.NOT_FINITE: "met a singular covariance or a non-finite value",
}


class ConvergenceWarning(UserWarning):
    """A fit on concrete arrays did not converge."""


def warn_unless_converged(name: str, status: Any) -> None:
    """Warn about the concrete `status` of a fit of the model called `name`."""
    if status != Status.CONVERGED:
        message = f"{name} did not converge: it {Status(int(status)).message}."
        warnings.warn(message, ConvergenceWarning, stacklevel=_levels_to_user())


def _levels_to_user() -> int:
    """Equinox wraps every method, so the depth of the user's call varies from model to model."""
    packages = (
        frame.f_globals.get("__package__") or ""
        for frame, _ in traceback.walk_stack(sys._getframe(1))
    )
    inside = itertools.takewhile(
        lambda name: name.split(".")[0] in ("jaxfold", "equinox"), packages
    )
    return 1 + len(list(inside))
