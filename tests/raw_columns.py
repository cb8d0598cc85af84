"""Tables whose columns say more than their values: dates, numbers inside text, and sentences."""

import numpy as np
import pandas as pd

from forestkit import RandomForestRegressor
from forestkit.estimators.stored import fitted_model


def sentences(rng, n_rows, n_words=4, letters="abcdefghijklmnop", joint=" "):
    """Texts from a fixed vocabulary, and the sum of each text's words' effects."""
    fixed = np.random.default_rng(0)
    words, effects = ["".join(word) for word in fixed.choice(list(letters), (60, 4))], fixed.normal(size=60)
    chosen = rng.integers(0, 60, (n_rows, n_words))
    return [joint.join(words[index] for index in row) for row in chosen], effects[chosen].sum(axis=1)


def moments(rng, n_rows):
    return pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(0, 1100 * 1440, n_rows), "min")


def listings(seed, n_rows=500):
    """A table with a column of each kind, all of which have gaps, and a target that needs them all."""
    rng = np.random.default_rng(seed)
    titles, effects = sentences(rng, n_rows)
    sold, sizes = moments(rng, n_rows), rng.integers(300, 3000, n_rows)
    forms = rng.choice(["{}", "{0} - {0}", "{} sqm"], n_rows, p=[0.7, 0.1, 0.2])
    X = pd.DataFrame({"title": titles, "sold": sold, "area": list(map(str.format, forms, sizes, strict=True))})
    y = effects + 3 * (sold.day_of_week > 4) + sizes / 400 + rng.normal(size=n_rows)
    return X.mask(rng.random(X.shape) < 0.03), y


LISTING_FEATURES = ["weekday of sold", "number in area", "shape of area", "score of title"]


def forest(**params):
    return RandomForestRegressor(**{"n_estimators": 10, "random_state": 0, "n_jobs": 1} | params)


def schema_of(model):
    return fitted_model(model).schema


def extracted_names(model):
    return [feature.name for feature in schema_of(model).extracted]


def error_on_last_third(X, y, **params):
    """A forest's root mean squared error."""
    n_rows = 2 * len(y) // 3
    model = forest(**{"n_estimators": 20} | params).fit(X[:n_rows], y[:n_rows])
    return np.sqrt(np.mean(np.square(model.predict(X[n_rows:]) - y[n_rows:])))
