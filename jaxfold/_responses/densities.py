"""The public log-densities and samplers."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .._boundary.arrays import as_count, is_traced
from .._boundary.memory import require_memory
from .._boundary.precision import Precision, precision_of
from .._boundary.resampling import as_key
from .._types import AnyArray, Data
from .arguments import as_matrices, covariances_for, design_for, require_covariances
from .distributions import Covariance, draw, log_density


def tensor_normal_log_density(Y: Data, mean: Data, covariances: Data) -> AnyArray:
    """The log-density of vec Y ~ N(vec mean, ⊗S_m), one value a subject.

    Args:
        Y: `(N, p_1, …, p_M)`, or one tensor without the leading axis.
        mean: anything that broadcasts to the shape of `Y`.
        covariances: one positive definite `(p_m, p_m)` matrix a mode.
    """
    return _checked_density(Y, mean, None, None, covariances, "covariances")


def tensor_mixed_log_density(
    Y: Data, mean: Data, random: Data, random_covariances: Data, noise_covariances: Data
) -> AnyArray:
    """The log-density of vec Y ~ N(vec mean, ⊗(B_mR_mB_m') + ⊗E_m), one value a subject.

    First and second derivatives are exact, also at tied and zero eigenvalues.

    Args:
        Y: `(N, p_1, …, p_M)`, or one tensor without the leading axis.
        mean: anything that broadcasts to the shape of `Y`.
        random: the B_m, each `(p_m, q_m)` or `(N, p_m, q_m)`.
        random_covariances: the R_m, positive semidefinite.
        noise_covariances: the E_m, positive definite.
    """
    random = as_matrices(random, "random")
    return _checked_density(
        Y, mean, random, random_covariances, noise_covariances, "noise_covariances"
    )


def tensor_normal(key: PRNGKeyArray, n: int, mean: Data, covariances: Data) -> AnyArray:
    """Draw `(n, p_1, …, p_M)` tensors. See `tensor_normal_log_density` for the arguments."""
    return _checked_draw(key, n, mean, None, None, covariances, "covariances")


def tensor_mixed(
    key: PRNGKeyArray,
    n: int,
    mean: Data,
    random: Data,
    random_covariances: Data,
    noise_covariances: Data,
) -> AnyArray:
    """Draw `(n, p_1, …, p_M)` tensors. See `tensor_mixed_log_density` for the arguments."""
    random = as_matrices(random, "random")
    return _checked_draw(
        key, n, mean, random, random_covariances, noise_covariances, "noise_covariances"
    )


def _checked_density(
    Y: Data, mean: Data, random: Data, core: Data, noise: Data, noise_name: str
) -> AnyArray:
    with precision_of(Y, mean, random, core, noise) as precision:
        Y, n_modes = precision.floats(Y, "Y"), len(as_matrices(noise, noise_name))
        if Y.ndim not in (n_modes, n_modes + 1) or Y.size == 0:
            raise ValueError(
                f"{noise_name} has {n_modes} modes, so Y needs a subject axis and {n_modes} more, "
                f"but has shape {Y.shape}."
            )
        data_shape = Y.shape if Y.ndim > n_modes else (1, *Y.shape)
        covariance = _covariance_for(data_shape, random, core, noise, noise_name, precision)
        require_covariances(covariance.noise, noise_name, definite=True)
        values = _density(Y, _mean_for(mean, Y.shape, precision), covariance)
        # The R_m are only judged if the density fails, so that differences around R = 0 work.
        if not is_traced(values) and np.isnan(np.asarray(values)).any():
            require_covariances(covariance.core, "random_covariances", definite=False)
            raise ValueError("The covariance is not positive definite in this precision.")
        return precision.export(values)


def _checked_draw(
    key: PRNGKeyArray, n: int, mean: Data, random: Data, core: Data, noise: Data, noise_name: str
) -> AnyArray:
    with precision_of(mean, random, core, noise) as precision:
        data_shape = (
            as_count(n, "n"),
            *map(len, covariances_for(noise, noise_name, None, precision)),
        )
        covariance = _covariance_for(data_shape, random, core, noise, noise_name, precision)
        require_covariances(covariance.noise, noise_name, definite=False)
        require_covariances(covariance.core, "random_covariances", definite=False)
        n_bytes = 3 * np.prod(data_shape, dtype=float) * precision.dtype.itemsize
        require_memory(n_bytes, f"Drawing an array of shape {data_shape}", "Draw fewer at a time.")
        mean = _mean_for(mean, data_shape, precision)
        return precision.export(_draw(as_key(key), data_shape[0], mean, covariance))


def _covariance_for(
    data_shape: tuple[int, ...],
    random: Data,
    core: Data,
    noise: Data,
    noise_name: str,
    precision: Precision,
) -> Covariance:
    noise = covariances_for(noise, noise_name, data_shape[1:], precision)
    if (random := design_for(random, "random", data_shape, precision)) is None:
        return Covariance(noise)
    sizes = [matrix.shape[-1] for matrix in random]
    return Covariance(noise, random, covariances_for(core, "random_covariances", sizes, precision))


def _mean_for(mean: Data, shape: tuple[int, ...], precision: Precision) -> AnyArray:
    mean = precision.floats(mean, "mean")
    pairs = zip(mean.shape[::-1], shape[::-1], strict=False)
    if mean.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(f"mean has shape {mean.shape}, which does not broadcast to {shape}.")
    return mean


@jax.jit
def _density(Y: Array, mean: Array, covariance: Covariance) -> Float[Array, "*n"]:
    residuals = Y - jnp.broadcast_to(mean, Y.shape)
    if Y.ndim == len(covariance.noise):
        return log_density(residuals[None], covariance)[0]
    return log_density(residuals, covariance)


@jax.jit(static_argnums=1)
def _draw(key: PRNGKeyArray, n: int, mean: Array, covariance: Covariance) -> Float[Array, "n ..."]:
    deviations = draw(key, n, covariance)
    return deviations + jnp.broadcast_to(mean, deviations.shape)
