"""How the starts of a search are made. Fixed by the shapes, so that a fit is deterministic."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._types import entering

KEEP, SWAP_ONE, SWAP_ALL = range(3)  # What a hop does to the columns of one mode
_SWAP_ODDS = 0.3, 0.55, 0.15
_FRESH_SHARE = 0.25  # Of the starts after the first round


class Recipe(NamedTuple):
    """For one mode."""

    picks: Int[Array, "*rounds lanes pool d"]  # Directions from the lane's frame
    blur: Float[Array, "*rounds lanes p d"]  # Added to them
    swaps: Int[Array, "*rounds lanes"]
    priority: Float[Array, "*rounds lanes d"]  # The column with the highest is the one swapped


def make_recipes(
    rounds: int,
    lanes: int,
    pool: int,
    n_frames: int,
    shapes: list[tuple[int, int]],
    key: PRNGKeyArray | None,
) -> list[Recipe]:
    """Each frame's first start takes its leading directions.

    Later ones are random mixtures. Where there is a pool to score, every other turn through the
    frames takes plain directions instead, from further down the order.
    """
    generator, recipes = np.random.default_rng(0), []
    swaps = _swaps(generator, len(shapes), (rounds, lanes))
    turn = np.arange(rounds * lanes).reshape(rounds, lanes, 1, 1) // n_frames
    mixed = turn % 2 == 1 if pool > 1 else turn > 0
    heat = np.where(turn == 0, np.linspace(0, 0.7, pool)[:, None], 1)
    for mode, (p, d) in enumerate(shapes):
        merit = heat * generator.gumbel(size=(rounds, lanes, pool, p)) - np.log(np.arange(1, p + 1))
        picks = np.argsort(-merit)[..., :d].astype(np.int32)
        noise = generator.standard_normal((rounds, lanes, p, d), np.float32)
        if key is not None:
            noise = jax.random.normal(jax.random.fold_in(key, mode), noise.shape, jnp.float32)
        # Even the least blur keeps a start off saddle points and out of null spaces.
        blur = np.where(mixed, 2 / math.sqrt(p), 1e-5).astype(np.float32) * noise
        priority = generator.random((rounds, lanes, d), np.float32)
        priority *= np.linspace(1, 2, d, dtype=np.float32)  # The weaker columns go more often.
        recipes.append(Recipe(*entering((picks, blur, swaps[mode], priority))))
    return recipes


def _swaps(generator: np.random.Generator, n_modes: int, shape: tuple[int, int]) -> np.ndarray:
    """Every hop changes at least one mode."""
    swaps = generator.choice(3, (n_modes, *shape), p=_SWAP_ODDS)
    stand_in = np.arange(n_modes)[:, None, None] == generator.integers(n_modes, size=shape)
    swaps[stand_in & (swaps == KEEP).all(0)] = SWAP_ONE
    swaps[:, generator.random(shape) < _FRESH_SHARE] = SWAP_ALL
    return swaps.astype(np.int32)
