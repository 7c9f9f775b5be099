"""Shrink embeddings, and count how many of each row's ten nearest neighbours survive.

The embeddings are word vectors, made from the words that share a line in Python's language
reference. Those of a neural model shrink the same way.
"""

from pydoc_data.topics import topics

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from longaxis import PCA

lines = sorted({line for text in topics.values() for line in text.splitlines()})
vectorizer = CountVectorizer(stop_words="english", token_pattern="[a-z]{3,}", max_features=768)
counts = vectorizer.fit_transform(lines)
embeddings = normalize(np.log1p((counts.T @ counts).toarray())).astype(np.float32)


def neighbours(vectors):
    return NearestNeighbors(n_neighbors=10).fit(vectors).kneighbors(return_distance=False)


truth = neighbours(embeddings)
full = PCA(256).fit(embeddings)

print(f"{len(embeddings)} words in {embeddings.shape[1]} dimensions\n")
print("dimensions  variance  neighbours kept")
recall = {}
for k in (16, 64, 256):
    pca = full.truncate(k)
    found = neighbours(pca.transform(embeddings))
    recall[k] = (truth[:, :, None] == found[:, None]).any(axis=2).mean()
    print(f"{k:10}{pca.explained_variance_ratio_.sum():10.0%}{recall[k]:17.0%}")
