"""A full tree, a pruned tree and a forest on the Wisconsin breast cancer table, which comes with scikit-learn."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_validate

from forestkit import DecisionTreeClassifier, RandomForestClassifier

X, y = load_breast_cancer(return_X_y=True)
models = {
    "full tree": DecisionTreeClassifier(),
    "pruned tree": DecisionTreeClassifier(ccp_alpha="cv_1se"),
    "forest": RandomForestClassifier(random_state=0),
}
for name, model in models.items():
    scores = cross_validate(model, X, y, scoring=["accuracy", "roc_auc"])
    print(f"{name:12} accuracy {scores['test_accuracy'].mean():.3f}   AUC {scores['test_roc_auc'].mean():.3f}")
