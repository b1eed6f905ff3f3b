"""`score`, searches and scorers with a model that needs an offset."""

import numpy as np
import pytest

pd, sklearn = map(pytest.importorskip, ["pandas", "sklearn"])

from sklearn.metrics import mean_poisson_deviance, r2_score  # noqa: E402
from sklearn.model_selection import GridSearchCV, KFold  # noqa: E402

from jboost.sklearn import JBoostAutoRegressor, JBoostClassifier, JBoostRanker, JBoostRegressor  # noqa: E402

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 4))).add_prefix("x")
OFFSET = np.log(RNG.uniform(0.1, 1, 400))
CLAIMS = RNG.poisson(np.exp(OFFSET + X["x0"]))
WHOLE = X.assign(offset=OFFSET)
SMALL = dict(n_estimators=8, max_depth=3)
POISSON = SMALL | {"objective": "count:poisson"}


def by_hand(metric):
    scores = []
    for train, test in KFold(2).split(X):
        fitted = JBoostRegressor(**POISSON).fit(X.iloc[train], CLAIMS[train], base_margin=OFFSET[train])
        scores.append(metric(CLAIMS[test], fitted.predict(X.iloc[test], base_margin=OFFSET[test])))
    return np.mean(scores)


def search(estimator, **options):
    return GridSearchCV(estimator, {"max_depth": [3]}, cv=2, error_score="raise", **options)


def test_a_search_routes_the_offset_to_score():
    with sklearn.config_context(enable_metadata_routing=True):
        found = search(JBoostRegressor(**POISSON)).fit(X, CLAIMS, base_margin=OFFSET)
    assert found.best_score_ == by_hand(r2_score)
    with pytest.raises(ValueError, match="base_margin_column"):
        search(JBoostRegressor(**POISSON)).fit(X, CLAIMS, base_margin=OFFSET)


def test_any_scorer_finds_the_offset_in_its_column():
    estimator = JBoostRegressor(**POISSON, base_margin_column="offset")
    found = search(estimator, scoring="neg_mean_poisson_deviance").fit(WHOLE, CLAIMS)
    assert found.best_score_ == -by_hand(mean_poisson_deviance)


@pytest.mark.parametrize("kind", [JBoostRegressor, JBoostClassifier, JBoostRanker, JBoostAutoRegressor])
def test_the_column_is_the_keyword(kind):
    y, queries = np.minimum(CLAIMS, 1), {"qid": np.arange(400) // 20} if kind is JBoostRanker else {}
    settings = {"effort": "fast"} if kind is JBoostAutoRegressor else SMALL
    by_keyword = kind(**settings).fit(X, y, base_margin=OFFSET, **queries)
    by_column = kind(**settings, base_margin_column="offset").fit(WHOLE, y, **queries)
    expected = by_keyword.predict(X, base_margin=OFFSET, output_margin=True)
    assert list(by_column.feature_names_in_) == list(X)
    for rows in (
        WHOLE,
        WHOLE.to_dict("records"),
        WHOLE.to_dict("list"),
        pytest.importorskip("polars").from_pandas(WHOLE),
    ):
        np.testing.assert_array_equal(by_column.predict(rows, output_margin=True), expected)
    np.testing.assert_array_equal(by_column.predict(WHOLE.iloc[0].to_dict(), output_margin=True), expected[:1])
    assert by_column.score(WHOLE, y, **queries) == by_keyword.score(X, y, base_margin=OFFSET, **queries)
    for rows in WHOLE, X:
        np.testing.assert_array_equal(by_column.predict(rows, base_margin=0), by_keyword.predict(X, base_margin=0))
        np.testing.assert_array_equal(by_column.apply(rows), by_keyword.apply(X))
    with pytest.raises(TypeError, match="base_margin_column is 'offset', but X has no column"):
        by_column.predict(X)


def test_an_evaluation_set_has_the_column_too():
    estimator = JBoostRegressor(**POISSON, base_margin_column="offset", eval_metric="rmse")
    estimator.fit(WHOLE, CLAIMS, eval_set=[(WHOLE, CLAIMS)])
    assert estimator.best_score == pytest.approx(np.sqrt(np.mean((estimator.predict(WHOLE) - CLAIMS) ** 2)), rel=1e-5)
    with pytest.raises(TypeError, match="validation_0's X has no column"):
        estimator.fit(WHOLE, CLAIMS, eval_set=[(X, CLAIMS)])
