"""Matrices that check the figures of the `real` suite. Never profile or tune on these."""

from functools import partial

import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from bench.case import Case, Data
from bench.real import images, text
from bench.real.packages import network, r_matrix, r_table, tokenizer, weight
from bench.real.tables import numeric

DISTILBERT = "distilbert/distilbert-base-uncased"
"""By Hugging Face."""
_case = partial(Case, call="fit_transform")


def cases():
    scaled = {"scale": True}
    yield _case(Data(30_522, 768, "float32", "distilbert_embeddings"), 50)
    yield _case(Data(8192, 768, "float32", "distilbert_layer4"), 32)
    yield _case(Data(2048, 512, "float32", "t5_weights"), 64)
    yield _case(Data(546_560, 3, "uint8", "photo_colours"), None)
    yield _case(Data(57, 22_283, "float64", "bladder"), 5)
    yield _case(Data(30_000, 6519, "float64", "gloss_trigrams", container="csr"), 50)
    yield _case(Data(671, 9066, "float32", "film_ratings", container="csr"), 20)
    yield _case(Data(8190, 1497, "int64", "grants"), 30)
    yield _case(Data(2019, 56, "mixed", "cell_shapes", container="frame"), 10, options=scaled)
    films = Data(58_788, 21, "mixed", "films", container="frame")
    yield _case(films, 2, options=scaled)


def distilbert_embeddings():
    return weight(DISTILBERT, "distilbert.embeddings.word_embeddings.weight")


def distilbert_layer4():
    passages = [" ".join(text.quotations("science")[start::64]) for start in range(64)]
    batch = tokenizer(DISTILBERT)(
        passages, max_length=128, truncation=True, padding=True, return_tensors="pt"
    )
    states = network(DISTILBERT)(batch["input_ids"], output_hidden_states=True).hidden_states
    return states[4].flatten(0, 1).numpy()


def t5_weights():
    """By Google."""
    return weight("google-t5/t5-small", "encoder.block.3.layer.1.DenseReluDense.wi.weight")


def photo_colours():
    return images.photographs().reshape(-1, 3)


def bladder():
    """Microarrays by Dyrskjøt and others, in Jeffrey Leek's bladderbatch."""
    expression = "Biobase::exprs(bladderEset)"
    return r_matrix("r-bioc-bladderbatch", "bladderbatch", "bladderdata", expression)


def gloss_trigrams():
    vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), min_df=5)
    return vectoriser.fit_transform(text.glosses()[1::3][:30_000])


def film_ratings():
    """Users by films in MovieLens, by GroupLens Research, from dslabs."""
    table = r_table("dslabs", "movielens")
    users, items = (table[name].factorize(sort=True)[0] for name in ("userId", "movieId"))
    return scipy.sparse.csr_array((table["rating"], (users, items)))


def grants():
    """Grant applications at the University of Melbourne, from modeldata."""
    return numeric(r_table("modeldata", "grants_other")).to_numpy()


def cell_shapes():
    """Measurements of imaged cells by Hill, LaPan, Li and Haney (2007), from modeldata."""
    return numeric(r_table("modeldata", "cells"))


def films():
    """Ratings and genres from IMDb, in Hadley Wickham's ggplot2movies."""
    return numeric(r_table("ggplot2movies", "movies").drop(columns="budget"))
