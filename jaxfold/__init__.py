"""Dimension folding, tensor normal and tensor mixed effects models on JAX."""

from ._status import ConvergenceWarning as ConvergenceWarning
from ._status import Status as Status
from ._table import Table as Table
