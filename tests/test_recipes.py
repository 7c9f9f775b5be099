"""The recipes of the manual give what they say, by the textbook definitions."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from longaxis import PCA
from tests.test_docs import ROOT, blocks

ENCODING, EXPLAINING, FIELD, EOFS = blocks(ROOT / "docs" / "recipes.md")


def run(*code, **variables):
    for block in code:
        exec(block, variables)
    return variables


def test_mixed_components_are_those_that_the_columns_explain_best():
    made = run(ENCODING, EXPLAINING)
    penguins, pca, explained = made["penguins"], made["mixed"], made["explained"]
    scores = pd.DataFrame(pca.transform(made["encoded"]), penguins.index)
    assert_allclose(made["scores"], scores[:5], atol=1e-12)
    for name in made["numeric"]:
        assert_allclose(explained.loc[name], scores.corrwith(penguins[name]) ** 2)
    for name in made["categorical"]:
        between = scores.groupby(penguins[name]).transform("mean")
        assert_allclose(explained.loc[name], between.var() / scores.var())
    assert_allclose(explained.sum(), scores.var(ddof=0))


def test_categories_alone_give_correspondence_analysis():
    made = run(ENCODING)
    flags = made["encoded"].drop(columns=made["numeric"])
    pca = PCA(3, scale=made["divisors"][flags.columns]).fit(flags)
    shares = flags.to_numpy() / flags.to_numpy().sum()
    expected = np.outer(shares.sum(axis=1), shares.sum(axis=0))
    inertias = np.linalg.svdvals((shares - expected) / np.sqrt(expected))[:3] ** 2
    assert_allclose(pca.explained_variance_ * (1 - 1 / len(flags)) / 3, inertias)


@pytest.mark.parametrize("has_land", [False, True])
def test_maps_are_area_weighted_eofs_in_the_units_of_the_field(has_land):
    made = run(ENCODING, FIELD)
    field = made["field"] = made["field"].copy()
    assert field[1, 2, 3] == made["table"]["-106.3.2"].iloc[2]
    if has_land:
        field[:, 3], field[:, 10:15, :7] = np.nan, np.nan
    made = run(EOFS, **made)
    series, maps, anomalies = made["series"], made["maps"], made["anomalies"]

    roots = np.sqrt(np.cos(np.deg2rad(field.lat)))
    weighted = (anomalies * roots).fillna(0).to_numpy()
    U, S, Vh = np.linalg.svd(weighted.reshape(72, -1), full_matrices=False)
    assert_allclose(made["eofs"].explained_variance_ratio_, S[:3] ** 2 / (S @ S))
    assert_allclose(abs(series), abs(U[:, :3]) * np.sqrt(71), atol=1e-7)
    assert_allclose(maps, xr.dot(series, anomalies, dim="time") / 71, atol=1e-7)
    rebuilt = (xr.dot(series, maps, dim="mode") * roots).fillna(0).to_numpy()
    assert_allclose(rebuilt.reshape(72, -1), U[:, :3] * S[:3] @ Vh[:3], atol=1e-6)
