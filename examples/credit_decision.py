"""From a raw table of loans to a decision that knows its costs, and a report. Needs pandas and the plot extra."""

import numpy as np
import pandas as pd

from forestkit import DecisionTreeClassifier, RandomForestClassifier, compare

# Made-up loans, as a CSV reader would deliver them: amounts and dates are text, and some incomes are missing.
rng = np.random.default_rng(0)
n = 4000
rate, income, job = rng.uniform(5, 25, n), rng.lognormal(10.8, 0.5, n), rng.choice(["employed", "own business"], n)
risk = 0.2 * (rate - 15) - 1.5 * (np.log(income) - 10.8) * (job == "own business") - 3.3
loans = pd.DataFrame(
    {
        "rate": [f"{value:.2f}%" for value in rate],
        "income": [f"${value:,.2f}" if rng.random() > 0.1 else "n/a" for value in income],
        "job": job,
        "issued": np.datetime_as_string(np.datetime64("2022-01-01") + rng.integers(0, 900, n).astype("m8[D]")),
    }
)
outcome = np.where(rng.logistic(size=n) < risk, "default", "repaid")

costs = {"default": {"repaid": 10}}  # A missed default costs ten false alarms.
print(compare(loans, outcome, costs=costs))

tree = DecisionTreeClassifier(costs=costs, ccp_alpha="cv_1se").fit(loans, outcome)
print(tree.rules())

forest = RandomForestClassifier(costs=costs, shrinkage="oob", random_state=0).fit(loans, outcome)
print(forest.predict(loans[:5]), forest.predict_proba(loans[:5])[:, 0].round(2))
print(forest.interactions(loans))
report = forest.report(loans, outcome)
print(report)
report.save("credit_report.html")
