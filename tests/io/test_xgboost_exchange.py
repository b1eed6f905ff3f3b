"""Models pass between XGBoost and jboost, with XGBoost itself as the judge."""

import dataclasses
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import BY_SETS, assert_same_bits, column, import_xgboost, member
from model_files import assert_agree, edited, from_document, read_json, reloaded, staircase, xgboost_document

import jboost
from jboost._columns.categories import Categories
from jboost._columns.library_rules import LibraryRules
from jboost._model.model import with_padded_trees
from jboost.objectives._registry import _BY_NAME

pd = pytest.importorskip("pandas")
xgb = import_xgboost()
# XGBoost 3.5 warns of two objectives, and of the form of non-ASCII categories that 3.4 can read too.
pytestmark = pytest.mark.filterwarnings("ignore:.*is now deprecated in favor of", "ignore:.*an old encoding for string")

ROWS = 1500
QID = np.arange(ROWS) // 15
CITIES = ["Zürich", "東京", "Oslo", "a$b$", 'say "hi"', "", *(f"town {i}" for i in range(40))]
OBJECTIVES = {
    "reg:squarederror": {},
    "reg:squaredlogerror": {},
    "reg:squaredlog1perror": {},
    "reg:logistic": {},
    "reg:gamma": {},
    "reg:tweedie": {"tweedie_variance_power": 1.3},
    "reg:pseudohubererror": {"huber_slope": 2.5},
    "reg:absoluteerror": {},
    "reg:quantileerror": {"quantile_alpha": [0.25, 0.5, 0.75]},
    "reg:expectileerror": {"expectile_alpha": [0.25, 0.5, 0.75]},
    "count:poisson": {},
    "binary:logistic": {"scale_pos_weight": 2},
    "binary:logitraw": {},
    "binary:hinge": {},
    "multi:softprob": {"num_class": 3},
    "multi:softmax": {"num_class": 3},
    "survival:cox": {},
    "survival:aft": {"aft_loss_distribution": "logistic", "aft_loss_distribution_scale": 1.25},
    "rank:pairwise": {"lambdarank_pair_method": "mean"},
    "rank:ndcg": {"ndcg_exp_gain": False, "lambdarank_num_pair_per_sample": 8},
    "rank:map": {},
}
DEEP = {"max_depth": 10, "min_child_weight": 0}


@functools.cache
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 2)).astype(np.float32)
    city, size = rng.integers(-1, len(CITIES), ROWS), rng.integers(-1, 3, ROWS)
    y = np.sin(2 * x[:, 0]) + x[:, 1] * (size - 1) / 2 + np.cos(city) + rng.normal(0, 0.5, ROWS)
    x[rng.random(x.shape) < 0.1] = np.nan
    columns = {"größe": x[:, 0], "city": pd.Categorical.from_codes(city, CITIES), "幅": x[:, 1]}
    return pd.DataFrame({**columns, "size": pd.Categorical.from_codes(size, [10, -5, 7])}), y.astype(np.float32)


def shuffled_categories(frame):
    """The same values under other codes."""
    turned = {name: frame[name].cat.reorder_categories(frame[name].cat.categories[::-1]) for name in ("city", "size")}
    return frame.assign(**turned)


def codes(frame):
    coded = {name: frame[name].cat.codes.where(frame[name].notna()) for name in ("city", "size")}
    return frame.assign(**coded).to_numpy(np.float32)


def labels(objective):
    y = table()[1]
    if objective.startswith(("multi", "rank:ndcg", "rank:pairwise")):
        return np.digitize(y, [-0.5, 0.5])
    if objective.startswith(("binary", "rank", "reg:logistic")):
        return (y > 0.3).astype(np.float32)
    if objective == "survival:aft":
        return np.stack([np.exp(y / 2), np.where(y > 1, np.inf, np.exp(y / 2))], axis=1)
    return np.exp(y / 2)


def trained(params, rounds=3, y=None, X=None):
    objective = params.get("objective", "reg:squarederror")
    data, y = xgb.DMatrix(table()[0] if X is None else X), labels(objective) if y is None else y
    data.set_info(
        **dict(label_lower_bound=y[:, 0], label_upper_bound=y[:, 1]) if "aft" in objective else dict(label=y),
        qid=QID if "rank" in objective else None,
    )
    return xgb.train({"nthread": 1, **BY_SETS, **params}, data, rounds)


def exported(model, folder, suffix=".json", **options):
    jboost.to_xgboost(model, folder / f"out{suffix}", **options)
    return xgb.Booster({"nthread": 1}, model_file=folder / f"out{suffix}")


def assert_same_predictions(model, booster, X, **options):
    assert_agree(jboost.predict(model, X), booster.predict(xgb.DMatrix(X, **options)))


def test_every_objective_is_covered():
    built_in = {name for name, kind in _BY_NAME.items() if kind.__module__.startswith("jboost.")}
    assert {name for name in built_in if not name.startswith("distribution:")} == set(OBJECTIVES)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_objective_passes_both_ways(objective, tmp_path):
    booster = trained({"objective": objective, **OBJECTIVES[objective], **DEEP})
    assert max(line.count("\t") for tree in booster.get_dump() for line in tree.splitlines()) == 10
    model, X = jboost.from_xgboost(booster), shuffled_categories(table()[0])
    assert_same_predictions(model, booster, X)
    for name, value in OBJECTIVES[objective].items():
        np.testing.assert_array_equal(getattr(model.objective, name), np.float32(value) if value == 1.3 else value)
    for suffix in ".json", ".ubj":
        back = exported(model, tmp_path, suffix)
        assert_same_predictions(model, back, X)
        assert jboost.from_xgboost(back).objective == model.objective
    assert_same_bits(reloaded(model, tmp_path), model)


def test_a_file_keeps_the_max_delta_step_of_poisson(tmp_path):
    """XGBoost 3.5 no longer writes it, but earlier versions read it."""
    model = from_document(staircase(1)).replace(objective=jboost.objectives.get("count:poisson", max_delta_step=0.5))
    jboost.to_xgboost(model, tmp_path / "m.json")
    assert jboost.from_xgboost(tmp_path / "m.json").objective.max_delta_step == 0.5


def check_fitted_model(objective, folder):
    X, params = table()[0], {"objective": objective, **OBJECTIVES[objective], **DEEP, **BY_SETS, "n_rounds": 3}
    model = jboost.fit(params, X, labels(objective), **{"qid": QID} if "rank" in objective else {})
    assert np.any(model._forest.routes.categorical)
    for suffix in ".json", ".ubj":
        assert_same_predictions(model, exported(model, folder, suffix), shuffled_categories(X))
    assert_same_bits(reloaded(model, folder), model)
    return model


def test_a_fitted_model_keeps_its_shap_values(tmp_path):
    model, X = check_fitted_model("multi:softprob", tmp_path), table()[0][:50]
    theirs = exported(model, tmp_path).predict(xgb.DMatrix(X), pred_contribs=True)
    np.testing.assert_allclose(jboost.shap_values(model, X), theirs, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_fitted_model_of_each_objective_runs_in_xgboost(objective, tmp_path):
    check_fitted_model(objective, tmp_path)


def test_categories_of_an_array_keep_their_values_and_unseen_ones_stay_missing(tmp_path):
    X = codes(table()[0])
    X[:, 1] *= 3
    model = jboost.fit(BY_SETS | {"n_rounds": 3, "categorical_features": [1, 3], "missing": 9}, X, table()[1])
    routes = model._forest.routes
    assert np.any(routes.categorical & routes.missing_left) and np.any(routes.categorical & ~routes.missing_left)
    X[::3, 1] += 1
    X[::4, 3], X[::7, 1] = 500, -2
    booster = exported(model, tmp_path, prepared_input=True)
    assert_same_predictions(model, booster, X, missing=9)


KINDS = {
    "several targets": {},
    "forest": {"num_parallel_tree": 3, "subsample": 0.5},
    "dart": {"rate_drop": 0.5, "one_drop": 1},
    "vector leaves": {"multi_strategy": "multi_output_tree"},
    "forest of vector leaves": {"multi_strategy": "multi_output_tree", "num_parallel_tree": 2, "subsample": 0.5},
    "lossguide": {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 40},
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_ensemble_passes_both_ways(kind, tmp_path):
    X, y = table()
    booster = trained(KINDS[kind], y=np.stack([y, 5 - y * y], axis=1))
    model = jboost.from_xgboost(booster)
    assert_same_predictions(model, booster, X)
    assert_agree(jboost.predict(model, X, n_rounds=2), booster.predict(xgb.DMatrix(X), iteration_range=(0, 2)))
    assert_same_predictions(model, exported(model, tmp_path), X)


def test_files_bytes_and_boosters_give_one_model(tmp_path):
    X = table()[0].assign(size=pd.Categorical.from_codes(np.arange(ROWS) % 3, np.uint16([7, 65535, 300])))
    booster = trained({}, X=X)
    model = jboost.from_xgboost(booster)
    assert model._schema.categorical == {1: tuple(CITIES), 3: (7, 65535, 300)}
    for form in "json", "ubj":
        booster.save_model(tmp_path / f"m.{form}")
        assert_same_bits(jboost.from_xgboost(str(tmp_path / f"m.{form}")), model)
        assert_same_bits(jboost.from_xgboost(booster.save_raw(form)), model)


def test_arrays_hold_codes_and_unknown_ones_go_left():
    booster, X = trained({}), codes(table()[0])
    X[::3, 1] = np.resize([-1, 46, 1000, 2.6, 3e9], ROWS // 3)
    assert_agree(jboost.predict(jboost.from_xgboost(booster), X), booster.inplace_predict(X))


def test_pruned_trees_keep_their_node_numbers(tmp_path):
    X = codes(table()[0])
    booster = trained({"tree_method": "exact", "gamma": 3}, X=X)
    assert booster.save_raw("json").count(b'"num_deleted":"0"') < 3
    model = reloaded(jboost.from_xgboost(booster), tmp_path)
    np.testing.assert_array_equal(jboost.predict(model, X, output="leaf"), booster.predict(xgb.DMatrix(X), pred_leaf=1))
    assert_same_predictions(model, exported(model, tmp_path), X)


def test_rounds_may_differ_in_their_number_of_trees():
    """Before 3.5, XGBoost wrote such a model if training went on with another num_parallel_tree."""
    X, document = table()[0], json.loads(trained({}, 5).save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["iteration_indptr"] = [0, 1, 2, 5]
    booster = xgb.Booster({"nthread": 1}, model_file=bytearray(json.dumps(document, ensure_ascii=False).encode()))
    model = jboost.from_xgboost(booster)
    assert model.n_rounds == booster.num_boosted_rounds() == 3
    assert_same_predictions(model, booster, X)


def test_an_estimator_brings_its_best_iteration_and_missing_value(tmp_path):
    pytest.importorskip("sklearn")
    X, y = np.nan_to_num(codes(table()[0]), nan=-999), labels("binary")
    estimator = xgb.XGBClassifier(early_stopping_rounds=3, learning_rate=1, missing=-999, n_jobs=1)
    estimator.fit(X[:1000], y[:1000], eval_set=[(X[1000:], y[1000:])], verbose=False)
    model = jboost.from_xgboost(estimator)
    assert model.best_round == estimator.best_iteration == model.n_rounds - 4
    assert_agree(jboost.predict(model, X), estimator.predict_proba(X)[:, 1])
    jboost.to_xgboost(model, tmp_path / "m.ubj", prepared_input=True)
    back = xgb.XGBClassifier(missing=-999)
    back.load_model(tmp_path / "m.ubj")
    assert_agree(back.predict_proba(X), estimator.predict_proba(X))


def test_a_model_without_trees_is_its_intercept(tmp_path):
    X = codes(table()[0])
    booster = trained({"objective": "multi:softprob", "num_class": 3, "base_score": [1, 2, 0]}, 0, X=X)
    model = jboost.from_xgboost(booster)
    assert_agree(jboost.predict(model, X, output="margin")[0], [1, 2, 0])
    assert_same_predictions(model, exported(model, tmp_path), X)
    assert_same_bits(reloaded(model, tmp_path), model)


@pytest.mark.parametrize("objective", ["binary:logistic", "count:poisson", "reg:squaredlog1perror"])
@pytest.mark.parametrize("intercept", [-100, -20, 0.3, 8, 20])
def test_an_extreme_intercept_survives_base_score(objective, intercept, tmp_path):
    model = from_document(staircase(1)).replace(objective=jboost.objectives.get(objective), intercept=[intercept])
    margins = exported(model, tmp_path).predict(xgb.DMatrix(column(0, 1)), output_margin=True)
    assert_agree(margins, [intercept, intercept + 1])


@pytest.mark.parametrize("base_score", [1e-9, 0.3, 0.9999, 1])
def test_an_extreme_base_score_gives_xgboosts_margin(base_score):
    booster, X = trained({"objective": "binary:logistic", "base_score": base_score, "eta": 0}, 1), table()[0]
    margins = booster.predict(xgb.DMatrix(X), output_margin=True)
    assert_agree(jboost.predict(jboost.from_xgboost(booster), X, output="margin"), margins)


def test_base_score_is_one_number_for_the_sake_of_old_versions(tmp_path):
    jboost.to_xgboost(
        jboost.from_xgboost(trained({"objective": "multi:softprob", "num_class": 3})), tmp_path / "m.json"
    )
    assert float(read_json(tmp_path / "m.json")["learner"]["learner_model_param"]["base_score"]) == 0


def test_base_margin_takes_the_place_of_the_intercept_in_both(tmp_path):
    model, X = jboost.from_xgboost(trained({"objective": "count:poisson"})), table()[0]
    start = np.linspace(-1, 1, ROWS)
    theirs = exported(model, tmp_path).predict(xgb.DMatrix(X, base_margin=start))
    assert_agree(jboost.predict(model, X, base_margin=start), theirs)


@pytest.mark.parametrize("suffix", [".json", ".ubj"])
@pytest.mark.parametrize("threshold", [np.inf, -np.inf, 7.038531e-26, 3.4028235e38, 1e16])
def test_extreme_thresholds_are_exported(threshold, suffix, tmp_path):
    model = from_document(xgboost_document([1, -1, -1], [threshold, 1, 2]))
    near = np.float32(np.clip(threshold, -3e38, 3.4028235e38))
    X = column(np.nan, 0, near, np.nextafter(near, np.float32(0)))
    assert_same_predictions(model, exported(model, tmp_path, suffix), X)


def test_a_split_of_present_from_missing_categories_is_exported(tmp_path):
    model = with_padded_trees(from_document(staircase(1)))
    words = jnp.zeros((1, 1, 1, 3, 1), jnp.uint32)
    routes = model._forest.routes._replace(categorical=model._forest.routes.left > 0, categories=words)
    schema = model._schema.with_steps(Categories({0: (0, 1)}))
    model = dataclasses.replace(model, _forest=model._forest.replace(**routes._asdict()), _schema=schema)
    assert_agree(exported(model, tmp_path).inplace_predict(column(0, 1, 2, np.nan)), [0, 0, 0, 1])


def test_a_custom_objective_exports_its_margins(tmp_path):
    class Squashed(jboost.objectives.Objective):
        def inverse_link(self, margins):
            return jnp.tanh(margins)

    model = from_document(staircase(1)).replace(objective=jboost.objectives.from_gradients(lambda *_: None))
    assert_agree(exported(model, tmp_path).inplace_predict(column(0, 1)), [0, 1])
    with pytest.raises(ValueError, match="cannot compute the predictions of the custom objective 'Squashed'"):
        jboost.to_xgboost(model.replace(objective=Squashed()), tmp_path / "m.json")


@pytest.mark.parametrize(
    ("steps", "names", "message"),
    [
        ([Categories({0: (0.5, 1)})], None, "category 0.5, but XGBoost's are all strings or all whole numbers"),
        ([Categories({0: (False, True)})], ("flag",), "feature 'flag' has the category False"),
        ([Categories({0: (1, "a")})], None, "category 'a'"),
        ([Categories({0: (-1, 1)}), LibraryRules()], None, "category -1, but XGBoost reads those of an array"),
        ([], ("a\b",), "Export to a .ubj file"),
    ],
)
def test_what_xgboost_cannot_hold_is_an_error(steps, names, message, tmp_path):
    model = from_document(staircase(1))
    schema = dataclasses.replace(model._schema, names=names).with_steps(*steps)
    with pytest.raises(ValueError, match=message):
        jboost.to_xgboost(dataclasses.replace(model, _schema=schema), tmp_path / "m.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".json", ".ubj"])
def test_names_stay_text(suffix, tmp_path):
    document = edited(staircase(1), "learner.feature_names", ['größe "幅" \\n $x$\t😀'])
    assert exported(from_document(document), tmp_path, suffix).feature_names == document["learner"]["feature_names"]


def test_wrong_arguments_are_errors(tmp_path):
    model = from_document(staircase(1))
    stack = jax.tree.map(lambda x: jnp.stack([x, x]), model)
    with pytest.raises(ValueError, match="stack of models"):
        jboost.to_xgboost(stack, tmp_path / "m.json")
    with pytest.raises(ValueError, match=r"must end in \.json or \.ubj"):
        jboost.to_xgboost(member(stack, 0), tmp_path / "m.bin")
    with pytest.raises(TypeError, match="Expected a path, bytes, or an XGBoost model, but got a Model"):
        jboost.from_xgboost(model)
