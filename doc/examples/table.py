"""Predict rents from a mixed table with gaps, and show the rows behind one prediction."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skdropml import SoftNeighborsRegressor
from skdropml.plotting import plot_feature_curves

rng, n = np.random.default_rng(0), 2000
flats = pd.DataFrame(
    {
        "area": rng.lognormal(4.2, 0.4, n).round(),
        "built": rng.integers(1900, 2020, n),
        "house_number": rng.integers(1, 200, n),
        "district": rng.choice(["centre", "harbour", "suburb"], n),
    }
)
price = (
    flats.district.map({"centre": 16, "harbour": 13, "suburb": 9}) + abs(flats.built - 1965) / 15
)
rents = (flats.area * price * rng.normal(1, 0.05, n)).round()
flats.loc[rng.random(n) < 0.1, "built"] = np.nan

encode = make_column_transformer(
    (OneHotEncoder(), ["district"]), remainder="passthrough", verbose_feature_names_out=False
)
model = make_pipeline(encode, SoftNeighborsRegressor(random_state=0)).fit(
    flats[:1500], rents[:1500]
)
print(f"R² on new flats: {model.score(flats[1500:], rents[1500:]):.2f}")

flat = flats[-1:]
print(flat.assign(rent=rents, predicted=model.predict(flat).round()), "\nis most like", sep="\n")
distances, rows = model[-1].kneighbors(model[:-1].transform(flat), 5)
print(flats.iloc[rows[0]].assign(rent=rents, distance=distances[0].round(2)))

plot_feature_curves(model, ["area", "built", "house_number"])
plt.show()
