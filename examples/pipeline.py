"""A scikit-learn pipeline that reads handwritten digits, with a search over n_components."""

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from longaxis import PCA

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

pipeline = make_pipeline(PCA(), KNeighborsClassifier())
counts = [2, 5, 10, 30]
search = GridSearchCV(pipeline, {"pca__n_components": counts}, cv=3).fit(X_train, y_train)

print("components  cross-validated accuracy")
for k, score in zip(counts, search.cv_results_["mean_test_score"], strict=True):
    print(f"{k:10}{score:26.1%}")

accuracy = search.score(X_test, y_test)
best = search.best_estimator_["pca"]
print(f"\nWith {best.n_components_} components, {accuracy:.1%} of the held-out digits are right.")
