"""Dimension folding, tensor normal and tensor mixed effects models on JAX."""

from . import datasets as datasets
from . import simulate as simulate
from ._dataset import Dataset as Dataset
from ._folding.covariance_form import ClassMoments as ClassMoments
from ._folding.felad import FELAD as FELAD
from ._folding.flad import FLAD as FLAD
from ._folding.functions import class_moments as class_moments
from ._folding.functions import felad_log_likelihood as felad_log_likelihood
from ._folding.functions import felad_objective as felad_objective
from ._folding.functions import flad_log_likelihood as flad_log_likelihood
from ._folding.functions import flad_objective as flad_objective
from ._folding.model import FoldingModel as FoldingModel
from ._folding.result import FoldingFit as FoldingFit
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
from ._subspace import subspace_distance as subspace_distance
from ._table import Table as Table
