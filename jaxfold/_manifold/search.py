"""Choose starts: score many combinations of promising directions, and keep a varied few."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .._algebra.tensor import einsum
from .criterion import Criterion

Frames = tuple[Float[Array, "frames _p _p"], ...]
"""For each mode, a few complete sets of directions, each with the most promising first."""

Starts = tuple[Float[Array, "starts _p _d"], ...]


def choose_starts(
    criterion: Criterion,
    frames: Frames,
    columns: tuple[Float[Array, " _d"], ...],
    n_starts: int,
    pool: int,
    key: PRNGKeyArray | None,
) -> Starts:
    """The best of `pool` candidates for each start. `columns` is zero on padding columns.

    Picking within pools, and not the best overall, keeps the starts in different basins.
    """
    candidates = []
    for mode, (frame, used) in enumerate(zip(frames, columns, strict=True)):
        n_frames, p, _ = frame.shape
        picks, blur, noise = _recipes(n_starts, pool, n_frames, p, len(used), mode)
        if key is not None:
            noise = jax.random.normal(jax.random.fold_in(key, mode), noise.shape, jnp.float32)
        mixing = jnp.asarray(picks + blur * noise, frame.dtype) * used[None, None, None, None]
        combined = einsum("fpq,sfcqd->sfcpd", frame, mixing)
        candidates.append(combined.reshape(-1, pool, p, len(used))[:n_starts])
    if pool == 1:
        return tuple(group[:, 0] for group in candidates)

    values = jax.vmap(jax.vmap(criterion))(tuple(candidates))
    best = jnp.argmin(jnp.where(jnp.isnan(values), jnp.inf, values), axis=1)
    return tuple(group[jnp.arange(n_starts), best] for group in candidates)


@functools.lru_cache(maxsize=64)
def _recipes(
    n_starts: int, pool: int, n_frames: int, p: int, d: int, mode: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which directions each candidate takes, how much it is blurred, and the blur itself.

    Starts go round the frames. The first round takes the leading directions; later ones stray
    further down the order, and every other one is a random mixture.
    """
    rounds = -(-n_starts // n_frames)
    shape = (rounds, n_frames, pool, p)
    generator = np.random.default_rng(mode)
    return _RECIPE(generator, shape, d)


def _RECIPE(generator, shape, d):
    rounds, n_frames, pool, p = shape
    r = np.arange(rounds).reshape(-1, 1, 1, 1)
    heat = np.where(r == 0, np.linspace(0, 0.7, pool).reshape(1, 1, -1, 1), 1.0)
    merit = heat * generator.gumbel(size=shape) - np.log(np.arange(1, p + 1))
    order = np.argsort(-merit, axis=-1)[..., :d]
    picks = (np.arange(p)[:, None] == order[..., None, :]).astype(np.float32)
    blur = np.where(r % 2 == 1, 2 / np.sqrt(p), 1e-5)[..., None].astype(np.float32)
    return picks, blur, generator.standard_normal((*shape, d), np.float32)
