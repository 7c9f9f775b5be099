"""From a survey with unanswered questions to named factors.

The answers are simulated, so the traits behind them are known, and the scores can be checked.
"""

from dataclasses import replace

import numpy as np

from longaxis import PCA

TOPICS = ("sociable", "orderly", "anxious")
rng = np.random.default_rng(0)
traits = rng.multivariate_normal(np.zeros(3), [[1, 0.3, -0.3], [0.3, 1, 0], [-0.3, 0, 1]], 1000)
# Six questions on each topic, the last two asked in reverse, on a scale of 1 to 5.
questions = [f"{topic} {number}" for topic in TOPICS for number in range(1, 7)]
keys = np.kron(np.eye(3), [1, 0.9, 0.8, 0.7, -0.8, -0.7])
answers = np.clip(np.round(3 + traits @ keys + rng.normal(0, 0.7, (1000, 18))), 1, 5)
answers[rng.random(answers.shape) < 0.1] = np.nan
print(f"Only {np.mean(~np.isnan(answers).any(axis=1)):.0%} answered every question.\n")

pca = PCA("parallel", scale=True, missing="impute").fit(answers)
print(f"Parallel analysis keeps {pca.n_components_} components.\n")

# Name each factor after the topic of the question that loads most on it.
rotation = pca.rotate("promax")
rotation = rotation.named([questions[row.argmax()].split()[0] for row in rotation.loadings_])
# A data frame would have given the rows these names by itself.
print(replace(rotation.summary("loadings"), index=tuple(questions)), "\n")
print("Correlations of", ", ".join(rotation.names_), f"\n{rotation.correlations_.round(2)}\n")

true = traits[:, [TOPICS.index(name) for name in rotation.names_]]
agreement = np.corrcoef(rotation.transform(answers).T, true.T).diagonal(3)
print("Correlations of everyone's scores with their true traits:", agreement.round(2))
