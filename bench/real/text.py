"""Documents by words, as scikit-learn's vectorisers make them."""

from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from bench.real.packages import debian_file


def glosses():
    """The definitions of WordNet 3.0, by Princeton University."""
    paths = [
        debian_file("wordnet-base", "WORDNET_DIR", "/usr/share/wordnet", f"data.{part}")
        for part in ("noun", "verb", "adj", "adv")
    ]
    lines = (line for path in paths for line in path.read_text(encoding="utf-8").splitlines())
    return [line.partition(" | ")[2].strip() for line in lines if " | " in line]


def quotations(*topics):
    """The collection of BSD's fortune program, as kept by Amy Lewis and Debian."""
    found = []
    for topic in topics or _TOPICS.split():
        path = debian_file("fortunes", "FORTUNES_DIR", "/usr/share/games/fortunes", topic)
        found += path.read_text(encoding="utf-8").split("\n%\n")
    return [" ".join(quotation.split()) for quotation in found if quotation.strip()]


def gloss_tfidf():
    return TfidfVectorizer(stop_words="english", min_df=5).fit_transform(glosses())


def quotation_tfidf():
    return TfidfVectorizer(stop_words="english", min_df=10).fit_transform(quotations())


def quotation_counts():
    return CountVectorizer(min_df=2).fit_transform(quotations())


_TOPICS = """art computers cookie definitions education food humorists law literature medicine
miscellaneous people platitudes politics science songs-poems sports wisdom work"""
