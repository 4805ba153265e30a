"""What FLAD and FELAD share: a normal likelihood whose profile is a sum of log-determinants."""

import abc
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .forms import Form, Scalar, Total
from .method import Findings, Likelihood
from .model import FoldingModel
from .statistics import Statistics, flattening_size


def log_likelihood(form: Form, total: Total, cells: Scalar | int, objective: Scalar) -> Scalar:
    return (
        -form.counts.sum() / 2 * (cells * (1 + math.log(2 * math.pi)) + total.log_det + objective)
    )


class LikelihoodModel(FoldingModel):
    @abc.abstractmethod
    def covariance_parameters(self, p: Array, d: Array, n_classes: Array) -> Array: ...

    def likelihood(
        self, statistics: Statistics, objective: Float[Array, ""], dims: Int[Array, " modes"]
    ) -> Likelihood:
        form, ranks = statistics.form, statistics.target.support.ranks
        value = log_likelihood(
            form, statistics.total(), ranks.prod().astype(objective.dtype), objective
        )
        # Without x64, p² overflows an integer for large samples.
        kind = int if form.centre.size < 2**15 or objective.dtype == jnp.float64 else float
        ranks, dims, n_classes = (
            ranks.astype(kind),
            dims.astype(kind),
            jnp.sum(form.counts > 0, dtype=kind),
        )
        p, d = ranks.prod(), dims.prod()
        means_and_bases = p + (n_classes - 1) * d + jnp.sum(dims * (ranks - dims))
        return Likelihood(value, means_and_bases + self.covariance_parameters(p, d, n_classes))

    def refuse(self, findings: Findings) -> None:
        h = flattening_size(findings.ranks, np.array(self.dims))
        if findings.unshrunk and (smallest := findings.counts.min()) - 1 <= h:
            raise ValueError(
                f"With shrinkage=0 the likelihood is unbounded: bases of dims {self.dims} can "
                f"flatten a class of up to {h + 1} samples, and the smallest class has "
                f'{smallest:.6g}. Use shrinkage="auto", smaller dims or fewer slices.'
            )
