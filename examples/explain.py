"""From a raw table to importances, explanations, quantiles and intervals. It needs pandas and matplotlib.

The table is scikit-learn's diabetes data (Efron et al., 2004), with a text column, gaps and a useless ID added.
"""

from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from forestkit import RandomForestRegressor

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X["sex"] = X["sex"].map({1: "group 1", 2: "group 2"})
X["record"] = range(len(X))
X.loc[::9, "bp"] = None
X, X_new, y, y_new = train_test_split(X, y, random_state=0)

forest = RandomForestRegressor(n_estimators="auto", shrinkage="oob", store_targets=True, random_state=0).fit(X, y)

importance = forest.oob_importance(X, y, feature_groups={"cholesterol": ["s1", "s2", "s3", "s4"]})
print(importance)
importance.plot().figure.savefig("importance.png")

explanation = forest.explain(X_new)
explanation.plot().figure.savefig("summary.png")
explanation.plot(row=0).figure.savefig("waterfall.png")

print("\nDeciles 1, 5 and 9 of the first new row:", forest.predict_quantiles(X_new[:1], [0.1, 0.5, 0.9])[0])
low, high = forest.predict_interval(X_new, coverage=0.9).T
print(f"90% intervals hold {y_new.between(low, high).mean():.0%} of {len(y_new)} new rows.")
print("Wrote importance.png, summary.png and waterfall.png.")
