"""Bundled data. The README beside this file credits its sources."""

from importlib.resources import files
from itertools import groupby

import numpy as np

from .._dataset import Dataset

PBC_CSV = files(__name__) / "pbcseq.csv"
"""The raw PBC table, with one row a visit."""

_MARKERS = {"bili": "bilirubin", "albumin": "albumin", "protime": "prothrombin time"}
_VISITS = ("baseline", "6 months", "1 year", "2 years")
_WINDOW_EDGES = (0, 90, 270, 550, 910)  # days


def load_pbc() -> Dataset:
    """The Mayo Clinic trial in primary biliary cirrhosis, as Wang, Zhang and Li (2022) used it.

    `X` holds the logs of three markers at four visits, for the 187 patients whose first four
    visits fall in the planned windows. `y` is years of follow-up. It ignores censoring: 94 of these
    patients were alive at last contact.

    The data is `pbcseq` from R's survival package (Murtaugh et al., 1994; Therneau and Grambsch,
    2000).
    """
    with PBC_CSV.open() as file:
        table = np.genfromtxt(file, delimiter=",", names=True)
    patients = [np.array(list(rows))[:4] for _, rows in groupby(table, lambda row: row["id"])]
    kept = np.array([visits for visits in patients if _on_schedule(visits["day"])])
    return Dataset(
        X=np.log(np.stack([kept[marker] for marker in _MARKERS], axis=1)),
        y=kept["futime"][:, 0] / 365.25,
        coords={"marker": tuple(_MARKERS.values()), "visit": _VISITS},
        samples=kept["id"][:, 0].astype(int),
        dropped=np.setdiff1d(table["id"], kept["id"]).astype(int),
    )


def _on_schedule(days: np.ndarray) -> bool:
    return np.digitize(days, _WINDOW_EDGES).tolist() == [1, 2, 3, 4]
