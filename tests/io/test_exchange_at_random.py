"""Models of drawn columns and settings predict as their library does, on any input and after any round trip."""

import contextlib
import pickle
import re
import warnings

import jax
import numpy as np
import pytest
from helpers import import_xgboost
from model_files import reloaded

import jboost
from jboost._columns.special_values import MissingZeros

lgb, xgb, pd, pa, sparse = map(pytest.importorskip, ("lightgbm", "xgboost", "pandas", "pyarrow", "scipy.sparse"))

SEEDS, ROWS, ROUNDS = range(6), 240, 4
NUMBERS = {
    "normal": lambda rng: rng.normal(size=ROWS),
    "single": lambda rng: rng.normal(size=ROWS).astype(np.float32),
    "decimals": lambda rng: rng.integers(-9, 9, ROWS) / 5 + 0.1,
    "counts": lambda rng: 2 * rng.poisson(2, ROWS),
    "flag": lambda rng: rng.random(ROWS) < 0.4,
    "holes": lambda rng: np.where(rng.random(ROWS) < 0.3, np.nan, rng.integers(-3, 4, ROWS)),
    "latitude": lambda rng: 48 + rng.uniform(0, 0.05, ROWS),
    "seconds": lambda rng: 1_700_000_000 + rng.integers(0, 3000, ROWS),
    "tiny": lambda rng: rng.normal(size=ROWS) * 1e-34,
    "huge": lambda rng: rng.normal(size=ROWS) * 1e100,
    "infinite": lambda rng: rng.choice([-np.inf, -1, 1e200, 2, np.inf, np.nan], ROWS),
}
EXTREME = {"tiny", "huge", "infinite"}
FLOAT32_NUMBERS = [kind for kind in NUMBERS if kind not in ("huge", "infinite")]
CODES = {"codes": [0, 1, 2, 3, 5, 8], "large codes": [7, 4100, 20095, 60311]}
CATEGORIES = {
    "words": ["mW", "W", " W", "kW", "01001", "1.0"],
    "amounts": [10, -5, 7, 0],
    "positions": [0, 1, 2, 3],
    "ordered": [5, 1, 3, 2],
    "fractions": [0.3, 0.1 + 0.2, 0.1, 2.0],
}
NEW_CATEGORIES = {"words": ["MW", "W ", "1001", "1"], "fractions": [float(np.float32(0.1))]}
# The only refusals that are in order, since the input or the file leaves the answer open.
AMBIGUOUS = "or their codes|to its codes|coded otherwise|category_columns|may have rounded|cannot reach"


def pick(rng, *options):
    return options[rng.integers(len(options))]


def draw_frame(rng, kinds, has_new=False):
    def column(kind):
        if kind in NUMBERS:
            return NUMBERS[kind](rng)
        if kind in CODES:
            return rng.choice(CODES[kind] + [11] * has_new, ROWS)
        values = CATEGORIES[kind] + NEW_CATEGORIES.get(kind, [9]) * has_new
        return pd.Categorical.from_codes(rng.integers(-1, len(values), ROWS), values, ordered=kind == "ordered")

    return pd.DataFrame({kind: column(kind) for kind in kinds})


def as_codes(frame):
    coded = {name: x.cat.codes.where(x.notna()) for name, x in frame.select_dtypes("category").items()}
    return frame.assign(**coded).astype(float)


def draw_labels(rng, frame, objective):
    ranks = as_codes(frame).rank(pct=True).fillna(1.3).to_numpy()
    y = np.sin(ranks * rng.uniform(3, 9, ranks.shape[1])).sum(axis=1) + rng.normal(0, 0.1, ROWS)
    if objective.startswith(("binary", "multi")):
        return np.digitize(y, np.quantile(y, [0.3, 0.7] if objective.startswith("multi") else [0.5]))
    return np.exp(y / 2) if re.search("poisson|gamma|tweedie", objective) else y + pick(rng, 0, 100)


def awkward_array(rng, frame, thresholds):
    """Codes and numbers, a part of them on a threshold, next to one, missing, or no valid code."""
    X = as_codes(frame).to_numpy(copy=True)
    for position, kind in enumerate(frame):
        odd = [np.nan, 0] + ([] if kind in NUMBERS else [-1, -0.5, 1.5, 3 - 1e-9, 40, 7.5, 1e6])
        for at in (x for x in thresholds.get(position, []) if 2e-35 < abs(x) < 1e300):
            odd += [at, np.nextafter(at, -np.inf), np.nextafter(at, np.inf), np.float32(at)]
        X[:, position] = np.where(rng.random(ROWS) < 0.3, rng.choice(odd, ROWS), X[:, position])
    return X


def draw_inputs(rng, frame, thresholds):
    X, typed = awkward_array(rng, frame, thresholds), frame.select_dtypes("category")
    recoded = {name: x.cat.reorder_categories(x.cat.categories[::-1]) for name, x in typed.items()}
    plain, whole = pd.DataFrame(X, columns=frame.columns), np.nan_to_num(X).clip(-1e18, 1e18).astype(np.int64)
    return {
        "frame": frame,
        "recoded frame": frame.assign(**recoded),
        "awkward frame": plain.assign(**dict(typed.items())),
        "frame of codes": plain,
        "frame of integers": pd.DataFrame(whole, columns=frame.columns),
        "arrow": pa.Table.from_pandas(plain),
        "float64": X,
        "float32": X.astype(np.float32),
        "int64": whole,
        "objects": np.where(np.isnan(X), None, X),
        "sparse": sparse.csr_matrix(X),
    }


@contextlib.contextmanager
def unless(refusal):
    try:
        yield
    except (TypeError, ValueError, jax.errors.JaxRuntimeError) as error:
        if not re.search(refusal, str(error)):
            raise


def answers(predict, inputs):
    """The inputs that a library takes, each with its predictions."""
    found = {}
    for name, X in inputs.items():
        with contextlib.suppress(TypeError, ValueError, lgb.basic.LightGBMError):
            found[name] = X, np.asarray(predict(X))
    assert len(found) > 3
    return found


def assert_close(ours, theirs, name):
    np.testing.assert_allclose(ours, np.float32(theirs).reshape(np.shape(ours)), rtol=1e-5, atol=1e-5, err_msg=name)


def check_import(model, expected, more_X, more_y, folder):
    """Compare before and after saving, pickling, `init_model` and `refit`."""
    models = {"import": model, "file": reloaded(model, folder), "pickle": pickle.loads(pickle.dumps(model))}
    with unless("become equal in float32|no category that|does not know|coded otherwise|give it an objective"):
        parallel = model.leaf_values.shape[2]
        params = dict(objective=model.objective, n_rounds=1, max_depth=3, num_parallel_tree=parallel)
        models["longer"] = reloaded(jboost.fit(params, more_X, more_y, init_model=model), folder)
    with unless("linear leaves|coded otherwise|give it an objective"):
        refitted = jboost.refit(model, more_X, more_y, params={})
        models["refit"] = refitted.replace(leaf_values=model.leaf_values, intercept=model.intercept)
    for name, (X, theirs) in expected.items():
        for stage, own in models.items():
            with unless(AMBIGUOUS):
                assert_close(jboost.predict(own, X, n_rounds=int(model.best_round) + 1), theirs, f"{stage}, {name}")
    for name in "float32", "int64":
        with unless(AMBIGUOUS):
            X, theirs = expected[name]
            held = (abs(X) < 2**31).all(axis=1) | (name == "float32")  # JAX wraps larger integers
            assert_close(jax.jit(jboost.predict)(model, X)[held], theirs[held], f"traced {name}")
    X, theirs = expected["float64"]
    assert_close(jax.jit(jboost.predict)(model, jboost.encode(X, like=model)), theirs, "encoded")
    with jax.enable_x64(True):
        assert_close(jax.jit(jboost.predict)(model, X), theirs, "traced float64")


def check_export(model, inputs, folder, **options):
    """Wherever both take an input, XGBoost predicts as the model does."""
    with unless("prepared_input|linear leaves|all strings or all whole|cannot tell apart|custom objective"):
        jboost.to_xgboost(model, folder / "export.ubj", **options)
        booster = xgb.Booster({"nthread": 1}, model_file=folder / "export.ubj")
        for name, X in inputs.items():
            try:
                theirs, ours = booster.predict(xgb.DMatrix(X, enable_categorical=True)), jboost.predict(model, X)
            except (TypeError, ValueError):
                continue
            assert_close(ours, theirs, f"export, {name}")


@pytest.fixture(autouse=True)
def _without_warnings():
    with warnings.catch_warnings(action="ignore"):
        yield


@pytest.mark.parametrize("seed", SEEDS)
def test_lightgbm(seed, tmp_path):
    rng = np.random.default_rng([1, seed])
    kinds = rng.choice([*NUMBERS, *CODES, *CATEGORIES], 4, replace=False).tolist()
    params = pick(
        rng,
        *({"objective": name} for name in ("regression", "regression", "l1", "huber", "poisson", "tweedie")),
        {"objective": "binary", "sigmoid": 0.7},
        {"objective": "multiclass", "num_class": 3},
    )
    params |= pick(rng, {}, {}, {"zero_as_missing": True}, {"use_missing": False})
    params |= pick(rng, {}, {"boosting": "dart"}, {"boosting": "rf", "feature_fraction": 0.7}, {"linear_tree": True})
    params |= dict(verbose=-1, num_threads=1, num_leaves=8, min_data_in_leaf=5, min_data_per_group=5, cat_smooth=1)
    if params["objective"] == "l1" or EXTREME & {*kinds} or "zero_as_missing" in params:
        params.pop("linear_tree", None)
    form = pick(rng, lambda X: X, lambda X: X, lambda X: as_codes(X).to_numpy())
    declared = [i for i, kind in enumerate(kinds) if kind in CODES or (kind in CATEGORIES and rng.random() < 0.7)]
    declared, booster = pick(rng, declared, declared, "auto"), None
    for _ in range(pick(rng, 1, 1, 2) if "boosting" not in params else 1):
        frame = draw_frame(rng, kinds)
        data = lgb.Dataset(form(frame), draw_labels(rng, frame, params["objective"]), categorical_feature=declared)
        booster = lgb.train(params, data, ROUNDS, init_model=booster)

    splits = booster.trees_to_dataframe().query("decision_type == '<='")
    thresholds = {i: splits.threshold[splits.split_feature == x].tolist() for i, x in enumerate(booster.feature_name())}
    inputs = draw_inputs(rng, draw_frame(rng, kinds, has_new=True), thresholds)
    typed = [kind for kind in kinds if kind in CATEGORIES] if booster.pandas_categorical else []
    with unless("one rule for that feature"):
        model = jboost.from_lightgbm(booster, category_columns=typed)
        more = draw_frame(rng, kinds, has_new="ordered" not in kinds)
        expected = answers(booster.predict, inputs)
        check_import(model, expected, form(more), draw_labels(rng, more, params["objective"]), tmp_path)
        check_export(model, inputs, tmp_path)
        if not model._schema.step(MissingZeros).columns:
            whole = as_codes(inputs["frame"]).to_numpy(np.float32)
            check_export(model, {"float32": whole}, tmp_path, prepared_input=True)
        for name in "frame", "float64":
            with unless(AMBIGUOUS):
                if name in expected:
                    assert_close(jboost.predict(jboost.from_lightgbm(booster), inputs[name]), expected[name][1], name)


@pytest.mark.parametrize("seed", SEEDS)
def test_xgboost(seed, tmp_path):
    import_xgboost()
    rng = np.random.default_rng([2, seed])
    kinds = rng.choice(
        [*FLOAT32_NUMBERS, "codes", "words", "amounts", "positions", "ordered"], 4, replace=False
    ).tolist()
    params = pick(
        rng,
        *({"objective": name} for name in ("reg:squarederror", "reg:absoluteerror", "reg:gamma", "count:poisson")),
        *({"objective": name} for name in ("binary:logistic", "binary:logitraw", "reg:tweedie")),
        *({"objective": "reg:normal"},) * (xgb.__version__ >= "3.5"),
        {"objective": "multi:softprob", "num_class": 3},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]},
    )
    params |= pick(
        rng,
        {},
        {"rate_drop": 0.5},
        {"num_parallel_tree": 2, "subsample": 0.7},
        {"multi_strategy": "multi_output_tree"},
    )
    params |= dict(max_cat_to_onehot=pick(rng, 1, 9), missing=pick(rng, np.nan, np.nan, 0, -1, 2, 7), max_depth=4)
    params |= pick(rng, {}, {"early_stopping_rounds": 1, "learning_rate": 1.5})
    form = pick(rng, lambda X: X, lambda X: X, lambda X: as_codes(X).to_numpy())
    if rng.random() < 0.5:
        params["feature_types"] = ["q" if kind in NUMBERS or kind == "ordered" else "c" for kind in kinds]
    frame, held = draw_frame(rng, kinds), draw_frame(rng, kinds)
    y, held_y = (draw_labels(np.random.default_rng(seed), X, params["objective"]) for X in (frame, held))
    estimator = xgb.XGBRegressor(n_estimators=ROUNDS, n_jobs=1, enable_categorical=True, **params)
    booster = estimator.fit(form(frame), y, eval_set=[(form(held), held_y)], verbose=False).get_booster()

    cuts = re.findall(r"\[([^<\]]+)<([^\]]+)\]", "".join(booster.get_dump()))
    names = booster.feature_names or [f"f{i}" for i in range(4)]
    thresholds = {i: [float(at) for name, at in cuts if name == own] for i, own in enumerate(names)}
    inputs = draw_inputs(rng, held, thresholds)

    def predict(X):
        data = xgb.DMatrix(X, missing=params["missing"], enable_categorical=True)
        end = getattr(booster, "best_iteration", ROUNDS - 1) + 1
        return booster.predict(data, iteration_range=(0, end), validate_features=False)

    model, more = jboost.from_xgboost(estimator), draw_frame(rng, kinds, has_new=True)
    check_import(model, answers(predict, inputs), form(more), draw_labels(rng, more, params["objective"]), tmp_path)
    check_export(model, inputs, tmp_path)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_export_of_a_fitted_model(seed, tmp_path):
    rng = np.random.default_rng([3, seed])
    kinds = rng.choice([*FLOAT32_NUMBERS, *CODES, *CATEGORIES], 4, replace=False).tolist()
    objective, form = pick(rng, "reg:squarederror", "binary:logistic"), pick(rng, pd.DataFrame, pd.DataFrame, np.array)
    frame, new = draw_frame(rng, kinds), draw_frame(rng, kinds, has_new=True)
    if form is np.array:
        frame, new = as_codes(frame), as_codes(new)
    declared = [i for i, kind in enumerate(kinds) if kind not in NUMBERS]
    params = dict(objective=objective, n_rounds=ROUNDS, max_depth=3, categorical_features=declared)
    params |= dict(max_cat_to_onehot=4)
    model = jboost.fit(params, form(frame), draw_labels(rng, frame, objective))
    inputs = {"training": form(frame), "new": form(new)}
    if "words" not in kinds:
        inputs |= {"plain": new.astype(float), "array": new.astype(float).to_numpy()}
    check_export(model, inputs, tmp_path)
