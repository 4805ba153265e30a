"""Dimension folding, tensor normal and tensor mixed effects models on JAX."""

import importlib
from typing import TYPE_CHECKING

from . import datasets as datasets
from . import simulate as simulate
from ._dataset import Dataset as Dataset
from ._folding.covariance_form import ClassMoments as ClassMoments
from ._folding.functions import class_moments as class_moments
from ._folding.functions import felad_log_likelihood as felad_log_likelihood
from ._folding.functions import felad_objective as felad_objective
from ._folding.functions import flad_log_likelihood as flad_log_likelihood
from ._folding.functions import flad_objective as flad_objective
from ._folding.methods.dcov import FoldedDCOV as FoldedDCOV
from ._folding.methods.dr import FoldedDR as FoldedDR
from ._folding.methods.felad import FELAD as FELAD
from ._folding.methods.flad import FLAD as FLAD
from ._folding.methods.mave import FoldedMAVE as FoldedMAVE
from ._folding.methods.save import FoldedSAVE as FoldedSAVE
from ._folding.methods.sir import FoldedSIR as FoldedSIR
from ._folding.model import FoldingModel as FoldingModel
from ._folding.result import FoldingFit as FoldingFit
from ._inference.asymptotic import AsymptoticCovariances as AsymptoticCovariances
from ._inference.asymptotic import asymptotic_covariances as asymptotic_covariances
from ._inference.likelihood_ratio import envelope_test as envelope_test
from ._inference.likelihood_ratio import level_test as level_test
from ._inference.permutation import permutation_test as permutation_test
from ._inference.selection import select_dims as select_dims
from ._inference.selection_result import Selection as Selection
from ._inference.verdict import HypothesisTest as HypothesisTest
from ._influence import influence as influence
from ._resampling.bootstrap import bootstrap as bootstrap
from ._resampling.result import BootstrapResult as BootstrapResult
from ._responses.densities import tensor_mixed_log_density as tensor_mixed_log_density
from ._responses.densities import tensor_normal_log_density as tensor_normal_log_density
from ._responses.mixed import TensorMixed as TensorMixed
from ._responses.mixed import TensorMixedFit as TensorMixedFit
from ._responses.normal import TensorNormal as TensorNormal
from ._responses.normal import TensorNormalFit as TensorNormalFit
from ._responses.tucker import tucker_design as tucker_design
from ._status import ConvergenceWarning as ConvergenceWarning
from ._status import Status as Status
from ._storage.archive import load as load
from ._storage.archive import save as save
from ._subspace import subspace_distance as subspace_distance
from ._table import Table as Table

if TYPE_CHECKING:
    from ._long_table import from_long as from_long

__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    """Import on first use what needs an optional or a slow dependency."""
    if name == "from_long":
        return importlib.import_module("._long_table", __name__).from_long
    if name in ("nn", "optim", "plot", "sklearn"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
