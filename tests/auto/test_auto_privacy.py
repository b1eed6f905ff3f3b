"""A model gives away no single label, and folds divide no group."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import jboost

rng = np.random.default_rng(0)
NUMBERS = rng.normal(size=150)
Y = NUMBERS + rng.normal(size=150)
IDS = [f"member-{i}" for i in range(150)]
QUICK = dict(effort="fast", folds=2)


def test_identifiers_are_left_out_and_reported(tmp_path):
    X = pd.DataFrame({"id": IDS, "x": NUMBERS})
    jboost.save(jboost.auto_fit(X, Y, **QUICK), path := tmp_path / "model.json")
    model = jboost.load(path)
    assert "member-" not in path.read_text()
    assert model.report.left_out == ("id",) and "Left out as identifiers: 'id'" in repr(model.report)
    others = jboost.predict(model, X.assign(id="new"), unknown_categories="error")
    np.testing.assert_array_equal(others, jboost.predict(model, X))


@pytest.mark.parametrize(
    "fit", [lambda X: jboost.auto_fit(X, Y, **QUICK), lambda X: jboost.fit({"categorical_encoding": "target"}, X, Y)]
)
def test_no_statistic_comes_from_fewer_than_three_rows(fit, tmp_path):
    shops = np.repeat(np.arange(41), [1] * 10 + [2] * 10 + [3] * 10 + [8] * 10 + [10])
    X = pd.DataFrame({"id": IDS, "shop": shops[NUMBERS.argsort().argsort()], "kind": np.arange(150) % 9})
    jboost.save(fit(X.astype("category")), tmp_path / "model.json")
    lookups = json.loads((tmp_path / "model.json").read_text())["encoder"]["lookups"]
    tables = [np.reshape(lookup["values"], (len(lookup["keys"]) + 1, -1)) for lookup in lookups]
    assert any(len(table) == 21 + 1 for table in tables)
    for table in tables:
        assert all(row[-1] >= 3 or (row == table[-1]).all() for row in table)


@pytest.mark.parametrize("folds", [np.arange(150) % 2, [(np.arange(0, 150, 2), np.arange(1, 150, 2))], KFold(4)])
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_folds_that_divide_groups_are_refused(folds):
    for function in jboost.auto_fit, lambda X, y, **options: jboost.cross_validate({}, X, y, **options):
        with pytest.raises(ValueError, match="groups"):
            function(NUMBERS[:, None], Y, groups=np.arange(150) // 5, folds=folds)
