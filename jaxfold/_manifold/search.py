"""Look for the best optimum in rounds: fresh starts at first, then also hops from the best so far.

Neighbouring optima share most of their columns. Swapping one column of the best optimum therefore
finds a better one far more often than a fresh start does.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._algebra.tensor import contract, einsum
from .._status import Status
from .._types import entering
from .criterion import Criterion
from .solver import Solution, Starts, minimise, value_noise

Frames = tuple[Float[Array, "frames _p _p"], ...]
"""For each mode, a few complete sets of directions, each with the most promising first."""

_KEEP, _SWAP_ONE, _SWAP_ALL = range(3)  # What a hop does to the columns of one mode
_SWAP_ODDS = 0.3, 0.55, 0.15
_FRESH_SHARE = 0.25  # Of the starts after the first round


class Effort(NamedTuple):
    lanes: int  # Starts in each round
    pool: int  # Candidates scored for each start
    most_rounds: int
    rounds: Int[Array, ""] | int  # At most `most_rounds`
    stop_if_unanimous: bool


class _Recipe(NamedTuple):
    """How one mode's starts are made. Fixed by the shapes, so that a fit is deterministic."""

    picks: Int[Array, "*rounds lanes pool d"]  # Directions from the lane's frame
    blur: Float[Array, "*rounds lanes p d"]  # Added to them
    swaps: Int[Array, "*rounds lanes"]
    priority: Float[Array, "*rounds lanes d"]  # The column with the highest is the one swapped


def best_optimum(
    criterion: Criterion,
    frames: Frames,
    used: tuple[Bool[Array, " _d"], ...],
    effort: Effort,
    max_iterations: int,
    polish: int,
    key: PRNGKeyArray | None = None,
    extra: Starts | None = None,
) -> Solution:
    """`used` is false on padding columns. `extra` starts join the first round."""
    lanes = effort.lanes + (0 if extra is None else len(extra[0]))
    shapes = [(frame.shape[1], len(columns)) for frame, columns in zip(frames, used, strict=True)]
    recipes = _recipes(effort.most_rounds, lanes, effort.pool, len(frames[0]), shapes, key)

    def run_round(number: Array | int, best: Solution | None) -> Solution:
        candidates = []
        for mode, frame in enumerate(frames):
            recipe = _Recipe(*(jnp.asarray(part)[number] for part in recipes[mode]))
            fresh = _fresh(frame, recipe)
            if best is not None:
                fresh = _hop(fresh, best.point[mode], frame[0], used[mode], recipe)
            candidates.append(jnp.where(used[mode][None, None, None], fresh, 0))
        starts = _best_in_pools(criterion, tuple(candidates))
        if extra is not None:
            starts = jax.tree.map(
                lambda own, given: jnp.where(number == 0, own.at[effort.lanes :].set(given), own),
                starts,
                extra,
            )
        return minimise(
            criterion, starts, max_iterations, polish, None if best is None else best.value
        )

    if effort.most_rounds == 1:
        return run_round(0, None)

    def unfinished(state: tuple[Array, Solution, Array]) -> Array:
        number, _, settled = state
        return (number < effort.rounds) & ~settled

    def advance(state: tuple[Array, Solution, Array]) -> tuple[Array, Solution, Array]:
        number, best, _ = state
        found = run_round(number, best)
        # A tie goes to the earlier optimum, unless only the later one converged.
        margin = jnp.where(
            (found.status == Status.CONVERGED) & (best.status != Status.CONVERGED), noise, -noise
        )
        better = jnp.isnan(best.value) | (found.value < best.value + margin)
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), found, best)
        return number + 1, best, (number == 0) & found.unanimous & effort.stop_if_unanimous

    dtype, zero = frames[0].dtype, jnp.int32(0)
    noise = value_noise(dtype)
    point = tuple(jnp.zeros(shape, dtype) for shape in shapes)
    nothing = Solution(
        point, jnp.array(jnp.nan, dtype), zero + Status.NOT_FINITE.value, zero, jnp.array(False)
    )
    return jax.lax.while_loop(unfinished, advance, (zero, nothing, jnp.array(False)))[1]


def _fresh(frames: Float[Array, "frames p p"], recipe: _Recipe) -> Float[Array, "lanes pool p d"]:
    """The lanes take the frames in turn."""
    lanes, p, _ = recipe.blur.shape
    mixing = jax.nn.one_hot(recipe.picks, p, dtype=frames.dtype, axis=-2)
    mixing += recipe.blur[:, None].astype(frames.dtype)
    turns = math.ceil(lanes / len(frames))
    mixing = jnp.pad(mixing, [(0, turns * len(frames) - lanes), (0, 0), (0, 0), (0, 0)])
    mixed = einsum(
        "fpq,tfcqd->tfcpd", frames, mixing.reshape(turns, len(frames), *mixing.shape[1:])
    )
    return mixed.reshape(-1, *mixed.shape[2:])[:lanes]


def _hop(
    fresh: Float[Array, "lanes pool p d"],
    best: Float[Array, "p d"],
    frame: Float[Array, "p p"],
    used: Bool[Array, " d"],
    recipe: _Recipe,
) -> Float[Array, "lanes pool p d"]:
    best = jnp.nan_to_num(best)
    if best.shape[1] > 1:  # Separate its columns, from the most promising to the least.
        ranked = (
            contract("pq,pd->qd", frame, best)
            * jnp.linspace(1, 0.1, len(frame), dtype=best.dtype)[:, None]
        )
        best = contract(
            "pa,ab->pb", best, jnp.linalg.eigh(-contract("qa,qb->ab", ranked, ranked))[1]
        )
    priority = jnp.where(used[None], recipe.priority, -1)
    swaps = recipe.swaps[:, None]
    swapped = (swaps == _SWAP_ALL) | (
        (swaps == _SWAP_ONE) & (priority == priority.max(1, keepdims=True))
    )
    swapped |= jnp.all(best == 0)  # There is no optimum yet.
    # A new column that lay in the old span would lead straight back.
    inside = einsum("pa,lcad->lcpd", best, einsum("pa,lcpd->lcad", best, fresh))
    fresh -= jnp.where((swaps == _SWAP_ONE)[..., None, None], 0.999 * inside, 0)
    return jnp.where(swapped[:, None, None], fresh, best[None, None])


def _best_in_pools(
    criterion: Criterion, candidates: tuple[Float[Array, "lanes pool _p _d"], ...]
) -> Starts:
    """Picking within pools, and not the best overall, keeps the starts in different basins."""
    lanes, pool = candidates[0].shape[:2]
    if pool == 1:
        return tuple(group[:, 0] for group in candidates)
    values = jax.vmap(jax.vmap(criterion))(candidates)
    best = jnp.argmin(jnp.where(jnp.isnan(values), jnp.inf, values), axis=1)
    return tuple(group[jnp.arange(lanes), best] for group in candidates)


def _recipes(
    rounds: int,
    lanes: int,
    pool: int,
    n_frames: int,
    shapes: list[tuple[int, int]],
    key: PRNGKeyArray | None,
) -> list[_Recipe]:
    """Each frame's first start takes its leading directions.

    Later ones are random mixtures. Where there is a pool to score, every other turn through the
    frames takes plain directions instead, from further down the order.
    """
    generator, recipes = np.random.default_rng(0), []
    turn = np.arange(rounds * lanes).reshape(rounds, lanes, 1, 1) // n_frames
    swaps = generator.choice(3, (len(shapes), rounds, lanes), p=_SWAP_ODDS)
    stand_in = np.arange(len(shapes))[:, None, None] == generator.integers(
        len(shapes), size=(rounds, lanes)
    )
    swaps[stand_in & (swaps == _KEEP).all(0)] = _SWAP_ONE
    swaps[:, generator.random((rounds, lanes)) < _FRESH_SHARE] = _SWAP_ALL
    mixed = turn % 2 == 1 if pool > 1 else turn > 0
    for mode, (p, d) in enumerate(shapes):
        heat = np.where(turn == 0, np.linspace(0, 0.7, pool)[:, None], 1)
        merit = heat * generator.gumbel(size=(rounds, lanes, pool, p)) - np.log(np.arange(1, p + 1))
        picks = np.argsort(-merit)[..., :d].astype(np.int32)
        noise = generator.standard_normal((rounds, lanes, p, d), np.float32)
        if key is not None:
            noise = jax.random.normal(jax.random.fold_in(key, mode), noise.shape, jnp.float32)
        # Even the least blur keeps a start off saddle points and out of null spaces.
        blur = np.where(mixed, 2 / math.sqrt(p), 1e-5).astype(np.float32) * noise
        priority = generator.random((rounds, lanes, d), np.float32) * np.linspace(
            1, 2, d, dtype=np.float32
        )
        recipes.append(_Recipe(*entering((picks, blur, swaps[mode].astype(np.int32), priority))))
    return recipes
