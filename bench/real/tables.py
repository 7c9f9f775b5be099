"""Tables from business, surveys and the laboratory."""

import numpy as np
from sklearn.datasets import load_linnerud

from bench.real.packages import r_table


def numeric(table, *categories):
    """The complete rows of the numeric columns that vary, with `categories` as Boolean columns."""
    import pandas as pd

    table = pd.get_dummies(table, columns=list(categories)) if categories else table
    table = table.select_dtypes(["number", "bool"]).dropna().reset_index(drop=True)
    return table.loc[:, table.nunique() > 1]


def insurance():
    """Customers in the CoIL 2000 challenge, by Sentient Machine Research, from ISLR."""
    return numeric(r_table("ISLR", "Caravan"))


def car_choices():
    """A survey of stated preferences, from McFadden and Train (2000), by way of Ecdat."""
    return numeric(r_table("Ecdat", "Car"), *(f"fuel{i}" for i in range(1, 7)))


def houses():
    """Dean De Cock's house sales in Ames, from modeldata."""
    return numeric(r_table("modeldata", "ames"), "Neighborhood", "Bldg_Type", "House_Style")


def flights():
    """New York's departures in 2013, by the Bureau of Transportation Statistics (nycflights13)."""
    return numeric(r_table("nycflights13", "flights").drop(columns="flight"))


def personality():
    """Answers to 25 items in William Revelle's SAPA project, from psych."""
    return numeric(r_table("psych", "bfi").iloc[:, :25])


def colleges():
    """US colleges in 1995, by US News and World Report, from ISLR."""
    return numeric(r_table("ISLR", "College"))


def iris():
    """Edgar Anderson's irises, from R's datasets."""
    return np.ascontiguousarray(numeric(r_table("datasets", "iris")))


def exercises():
    """Chin-ups, sit-ups and jumps of twenty men, by A. C. Linnerud, from scikit-learn."""
    return load_linnerud().data


def meat_spectra():
    """Near-infrared absorbances, by Tecator, from modeldata."""
    return r_table("modeldata", "meats").filter(like="x_").to_numpy()
