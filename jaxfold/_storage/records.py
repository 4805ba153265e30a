"""The types that a file may hold, by their names in the format.

These names and each type's fields are the format. Changing one needs a new version and a migration.
"""

from .._boundary.labels import Labels
from .._folding.catalogue import METHODS
from .._folding.covariance_form import ClassMoments
from .._folding.result import FoldingFit
from .._inference.asymptotic import AsymptoticCovariances
from .._inference.selection_result import Selection
from .._inference.verdict import HypothesisTest
from .._resampling.draws import Draws
from .._resampling.result import BootstrapResult, Scheme
from .._responses.mixed import TensorMixed, TensorMixedEstimates, TensorMixedFit
from .._responses.normal import TensorNormal, TensorNormalEstimates, TensorNormalFit

RECORDS: dict[str, type] = {
    **METHODS,
    "labels": Labels,
    "class_moments": ClassMoments,
    "folding_fit": FoldingFit,
    "bootstrap": BootstrapResult,
    "bootstrap_draws": Draws,
    "bootstrap_scheme": Scheme,
    "selection": Selection,
    "hypothesis_test": HypothesisTest,
    "asymptotic_covariances": AsymptoticCovariances,
    "tensor_normal": TensorNormal,
    "tensor_normal_fit": TensorNormalFit,
    "tensor_normal_estimates": TensorNormalEstimates,
    "tensor_mixed": TensorMixed,
    "tensor_mixed_fit": TensorMixedFit,
    "tensor_mixed_estimates": TensorMixedEstimates,
}
