import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxfold as jf

X = np.arange(18.0).reshape(3, 2, 3) / 4
ROLES = {"sample": "id", "modes": ["marker", "visit"], "value": "level", "response": "arm"}


def table():
    rows = [
        (name, marker, visit, X[i, j, k], arm)
        for i, (name, arm) in enumerate([("s1", "drug"), ("s2", "placebo"), ("s10", "drug")])
        for j, marker in enumerate(["IL2", "IL10"])
        for k, visit in enumerate(["-1", "2", "10"])
    ]
    return pd.DataFrame(rows, columns=["id", "marker", "visit", "level", "arm"])


def assert_clean(data):
    np.testing.assert_array_equal(data.X, X)
    assert data.y.tolist() == ["drug", "placebo", "drug"]
    assert data.samples.tolist() == ["s1", "s2", "s10"]
    assert data.coords["marker"] == ("IL2", "IL10")
    assert [float(visit) for visit in data.coords["visit"]] == [-1, 2, 10]


@given(order=st.permutations(range(18)))
def test_row_order_does_not_matter(order):
    assert_clean(jf.from_long(table().iloc[order], **ROLES))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("s2,IL2", "s2 , IL2", 1),
        lambda text: text.replace("\ns2", "\n,,,,\ns2", 1) + ",,,,\n",
        lambda text: text.replace(",placebo", ",", 5),
    ],
    ids=["spaces everywhere", "one stray space", "empty rows", "response typed once"],
)
@pytest.mark.parametrize("dtype", [None, str, "category"])
def test_tables_as_people_type_them(change, dtype):
    text = change(table().to_csv(index=False))
    assert_clean(jf.from_long(pd.read_csv(io.StringIO(text), dtype=dtype), **ROLES))


def changed(row, column, cell):
    result = table().astype(object)
    result.loc[row, column] = cell
    return result


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (pd.concat([table(), table().iloc[[4]]]), "1 rows repeat.*id=s1, marker=IL10, visit=2"),
        (table().drop(7), "1 of 3 samples are incomplete: 's2' lacks marker='IL2', visit='2'"),
        (changed(7, "level", None), "'s2' lacks marker='IL2', visit='2'"),
        (changed(7, "level", "1,75"), "not numbers, the first '1,75' at index 7.*decimal="),
        (changed(7, "marker", "il2"), "Only 1 have marker='il2'"),
        (changed(7, "visit", None), "'visit' is blank in 1 rows"),
        (changed(7, "arm", "drug"), "varies within 1 samples: 's2'"),
        (changed(slice(0, 5), "arm", "Drug"), "both 'Drug' and 'drug'"),
        (changed(slice(0, 5), "arm", None), "'s1' lacks its response"),
        (table().rename(columns={"id": "ID"}), r"0 columns named 'id'.*\['ID'"),
    ],
)
def test_ambiguous_tables_get_a_message(bad, message):
    with pytest.raises(ValueError, match=message):
        jf.from_long(bad, **ROLES)


def test_incomplete_samples_are_dropped_only_when_asked():
    with pytest.warns(UserWarning, match="1 of 3 samples.*dropped"):
        data = jf.from_long(table().drop(7), **ROLES, incomplete="drop")
    np.testing.assert_array_equal(data.X, X[[0, 2]])
    assert data.dropped.tolist() == ["s2"]


def test_chosen_levels_ordered_categories_and_compound_samples():
    ordered = table().assign(marker=lambda t: pd.Categorical(t.marker, ["IL10", "IL2"], True))
    roles = {**ROLES, "sample": ["arm", "id"], "response": None}
    data = jf.from_long(ordered, **roles, levels={"visit": ["10", "-1"]})
    np.testing.assert_array_equal(data.X, X[[0, 2, 1], ::-1][:, :, [2, 0]])


def test_pbc_from_its_raw_table():
    raw = pd.read_csv(str(jf.datasets.PBC_CSV)).groupby("id").head(4)
    raw["visit"] = pd.cut(raw["day"], [0, 90, 270, 550, 910], right=False, labels=False)
    raw = raw[raw["visit"] == raw.groupby("id").cumcount()]
    with pytest.warns(UserWarning, match="125 of 312"):
        data = jf.from_long(
            raw, sample="id", modes="visit", value=["bili", "albumin", "protime"], incomplete="drop"
        )
    np.testing.assert_allclose(np.log(data.X), jf.datasets.load_pbc().X)
