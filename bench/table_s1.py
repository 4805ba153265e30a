"""Table S1 of Wang, Zhang and Li (2022), recomputed beside the printed values.

python -m bench.table_s1
"""

import textwrap
from typing import NamedTuple

import jax
import numpy as np

import jaxfold as jf

REPLICATES = 1000
DIMS, SLICES = (1, 1), 8
COLUMNS = "bilirubin", "albumin", "prothr.", "baseline", "6 months", "1 year", "2 years"
MARKERS = 3

# The estimates, then the p-values, as the paper's supplement prints them.
PRINTED = {
    "FLAD": (
        (0.151, -0.989, 0.007, 0.274, 0.240, -0.009, 0.931),
        (0.002, 0.006, 0.904, 0.484, 0.216, 0.736, 0),
    ),
    "FELAD": (
        (0.025, -0.999, 0.023, 0.094, 0.469, -0.761, 0.438),
        (0.712, 0.020, 0.964, 0.906, 0.232, 0.064, 0.420),
    ),
    "FSIR": (
        (0.018, -0.227, -0.974, 0.623, 0.204, 0.727, 0.208),
        (0.002, 0, 0, 0.606, 0.596, 0.598, 0.616),
    ),
    "FDR": (
        (0.057, -0.152, -0.987, -0.086, -0.241, -0.153, 0.955),
        (0.490, 0, 0.594, 0.980, 0.052, 0.896, 0.266),
    ),
    "DCOV": (
        (0.989, -0.144, 0.036, 0.390, 0.401, 0.495, 0.665),
        (0, 0, 0.056, 0, 0, 0, 0),
    ),
    "FMAVE": (
        (0.119, -0.989, -0.087, 0.491, 0.1811, 0.159, 0.837),
        (0, 0, 0.366, 0.170, 0.200, 0.586, 0.146),
    ),
}


class Row(NamedTuple):
    label: str
    model: jf.FoldingModel
    printed: str | None
    from_printed: bool = False  # Start at the printed estimate, instead of searching
    note: str = ""


ROWS = [
    Row("FLAD", jf.FLAD(DIMS, slices=SLICES), "FLAD"),
    Row("FELAD, default", jf.FELAD(DIMS, slices=SLICES), None),
    Row(
        "FELAD, from init",
        jf.FELAD(DIMS, slices=SLICES),
        "FELAD",
        from_printed=True,
        note="The two FELAD rows differ because the printed one is a local optimum: init= stays "
        "there, and the default search finds a higher likelihood.",
    ),
    Row(
        "FSIR",
        jf.FoldedSIR(DIMS, slices=SLICES),
        "FSIR",
        note="The printed FSIR row is matched only if the slice means are left uncentred.",
    ),
    Row(
        "FDR",
        jf.FoldedDR(DIMS, slices=SLICES),
        "FDR",
        note="No variant of directional regression that was tried comes near the printed FDR row.",
    ),
    Row("DCOV, unscaled", jf.FoldedDCOV(DIMS, standardize=False), "DCOV"),
    Row(
        "DCOV, default",
        jf.FoldedDCOV(DIMS),
        None,
        note="The printed DCOV row needs standardize=False, which favours large variance.",
    ),
    Row(
        "FMAVE",
        jf.FoldedMAVE(DIMS),
        "FMAVE",
        note="The bandwidth behind the printed FMAVE row is unknown, so it is only approached.",
    ),
    Row("FSAVE", jf.FoldedSAVE(DIMS, slices=SLICES), None),
]


def by_mode(entries):
    return tuple(np.split(np.array(entries, float), [MARKERS]))


def show(label, what, cells):
    print(f"| {label:<16} | {what:<9} | {' | '.join(f'{c:>9}' for c in cells)} |", flush=True)


def show_numbers(label, what, numbers):
    show(label, what, [f"{number:.3f}" for number in numbers])


def compare(row, data):
    """Print the row, and return a line that sums it up."""
    printed = PRINTED.get(row.printed)
    init = by_mode(printed[0]) if row.from_printed else None
    fit = row.model.fit(data.X, data.y, init=init)
    vectors = [basis[:, 0] for basis in fit.bases]
    if printed:  # A basis has no sign of its own.
        vectors = [v * np.sign(v @ p) for v, p in zip(vectors, by_mode(printed[0]), strict=True)]
    show_numbers(row.label, "estimate", estimate := np.concatenate(vectors))
    if printed:
        show_numbers("", "  printed", printed[0])
    # As in the paper, every replicate starts from the full-sample fit.
    settings = {"replicates": REPLICATES, "key": jax.random.key(0), "progress": False}
    boot = jf.bootstrap(row.model, data.X, data.y, init=fit.bases, **settings)
    show_numbers("", "p-value", np.concatenate(boot.p_values()).ravel())
    if printed:
        show_numbers("", "  printed", printed[1])

    line = f"objective {fit.objective:.6f}"
    if fit.log_likelihood is not None:
        line = f"log-likelihood {fit.log_likelihood:.6f}"
    if printed:
        line += f"; largest gap to the printed estimate {np.abs(estimate - printed[0]).max():.4f}"
    if boot.n_failed:
        line += f"; {boot.n_failed} replicates failed"
    return f"{row.label}: {line}. {row.note}"


def main():
    data = jf.datasets.load_pbc()
    print(f"Table S1: {len(data.X)} PBC patients, p-values from {REPLICATES:,} replicates")
    likelihoods = [row for row in ROWS if isinstance(row.model, jf.FLAD | jf.FELAD)]
    for rows in likelihoods, ROWS[len(likelihoods) :]:
        print()
        show("Method", "", COLUMNS)
        show("-" * 16, "-" * 9, ["-" * 8 + ":"] * len(COLUMNS))
        lines = [compare(row, data) for row in rows]
        print()
        for line in lines:
            print(textwrap.fill(line, 120, initial_indent="- ", subsequent_indent="  "))
    print("\nThe reasons are inferred from matching numbers: see docs/table-s1.md.")


if __name__ == "__main__":
    main()
