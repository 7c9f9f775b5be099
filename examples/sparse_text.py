"""Latent factors of a sparse matrix: the words in Python's language reference."""

from pydoc_data.topics import topics

from sklearn.feature_extraction.text import TfidfVectorizer

from longaxis import PCA

paragraphs = sorted({p for text in topics.values() for p in text.split("\n\n") if len(p) > 150})
vectorizer = TfidfVectorizer(stop_words="english", token_pattern="[a-z]{3,}", min_df=3)
X = vectorizer.fit_transform(paragraphs)
words = vectorizer.get_feature_names_out()
print(f"{X.shape[0]} paragraphs, {X.shape[1]} words, {X.nnz:,} entries that are not zero\n")

# The matrix is centred, and still stays sparse.
pca = PCA(8).fit(X)
for i, (axis, share) in enumerate(zip(pca.components_, pca.explained_variance_ratio_, strict=True)):
    print(f"PC{i + 1} {share:5.1%}  {', '.join(words[axis.argsort()[::-1][:6]])}")
