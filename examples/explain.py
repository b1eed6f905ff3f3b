"""Explains a model of diabetes progression, and draws docs/images/explain.png.

Run: python examples/explain.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import jboost
import jboost.plot

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X = X.rename(
    columns={
        "bp": "blood pressure",
        "s1": "cholesterol",
        "s2": "LDL",
        "s3": "HDL",
        "s4": "cholesterol / HDL",
        "s5": "log triglycerides",
        "s6": "blood sugar",
        "bmi": "BMI",
    }
)
X_train, X_valid, y_train, y_valid = train_test_split(X, y, random_state=1)

params = jboost.Params(n_rounds=300, max_depth=2, learning_rate=0.05, subsample=0.6, early_stopping_rounds=60)
model = jboost.fit(params, X_train, y_train, eval_set={"train": (X_train, y_train), "valid": (X_valid, y_valid)})

*parts, bias = np.asarray(jboost.shap_values(model, X_valid))[0]
print(f"The first held-out patient's prediction is {bias + sum(parts):.1f}, where the average is {bias:.1f}:")
for i in np.argsort(-np.abs(parts))[:3]:
    print(f"  {parts[i]:+6.1f} for {X.columns[i]} = {X_valid.iloc[0, i]:g}")

plt.rcParams.update({"font.size": 9, "axes.titlelocation": "left", "axes.titleweight": "bold"})
figure = plt.figure(figsize=(9.6, 5.6), layout="constrained")
(curves, bars), (steps, branches) = (row.subplots(1, 2) for row in figure.subfigures(2, 1))
jboost.plot.learning_curves(model, ax=curves).set_title("Learning curves")
jboost.plot.importance(model, "total_gain", max_features=7, ax=bars).set_title("Importance")
jboost.plot.partial_dependence(model, X_train, "BMI", ax=steps).set_title("Partial dependence")
jboost.plot.tree(model, ax=branches).set_title("The first tree")
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=130)
elif plt.get_backend().lower() != "agg":
    plt.show()
