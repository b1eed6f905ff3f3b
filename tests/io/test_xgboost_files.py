"""XGBoost's files, read without XGBoost: those of other versions, and trees of awkward shapes."""

import json

import numpy as np
import pytest
from fixtures.train_xgboost import LETTERS, frame, table
from helpers import assert_same_bits, column
from model_files import FIXTURES, assert_agree, edited, from_document, read_json, reloaded, staircase, xgboost_document

import jboost
from jboost._common import limits

VERSIONS = ["1.7.6", "2.1.4", "3.0.5", "3.2.0", "3.5.0"]
SAMPLES = sorted(path for path in FIXTURES.glob("xgboost/*/*") if path.name != "predictions.json")
ENSEMBLE = "learner.gradient_booster.model"


def test_the_samples_span_the_versions():
    assert {path.parent.name for path in SAMPLES} == set(VERSIONS)


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_model_predicts_as_its_xgboost_did(path):
    expected = read_json(path.parent / "predictions.json")[path.name]
    assert_agree(jboost.predict(jboost.from_xgboost(path), table()), expected)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_model_reads_a_frame_as_its_xgboost_did(version):
    folder = FIXTURES / "xgboost" / version
    predictions = jboost.predict(jboost.from_xgboost(folder / "frame.json"), frame(table()))
    assert_agree(predictions, read_json(folder / "predictions.json")["frame.json"])


def test_a_very_deep_tree_takes_room_for_its_nodes_only(tmp_path):
    model, X = from_document(staircase(20_000)), column(0.5, 77.5, 19_999.5, 1e6)
    assert model.leaf_values.size == 40_001
    np.testing.assert_array_equal(jboost.predict(model, X), [0, 77, 19_999, 20_000])
    assert_same_bits(reloaded(model, tmp_path), model)
    jboost.to_xgboost(model, tmp_path / "deep.ubj")
    assert_same_bits(jboost.from_xgboost(tmp_path / "deep.ubj"), model)


def test_depth_has_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "DEPTH", 50)
    from_document(staircase(50))
    with pytest.raises(ValueError, match="depth of more than 50"):
        from_document(staircase(51))


def test_nodes_may_come_in_any_order():
    # The root's children are 4 and 2, and node 4's come before it.
    document = xgboost_document([4, -1, -1, -1, 3], [2, 20, 30, 10, 1], right=[2, -1, -1, -1, 1])
    np.testing.assert_array_equal(jboost.predict(from_document(document), column(0, 1, 2)), [10, 20, 30])


@pytest.mark.parametrize(("threshold", "expected"), [(1e-44, [1, 1, 2]), (-1e-44, [1, 2, 2])])
def test_a_subnormal_threshold_still_divides_the_normal_numbers(threshold, expected):
    model = from_document(xgboost_document([1, -1, -1], [threshold, 1, 2]))
    np.testing.assert_array_equal(jboost.predict(model, column(-1.2e-38, 0, 1.2e-38)), expected)


def test_quantiles_that_an_old_version_let_cross_stay_unsorted(tmp_path):
    objective = {"name": "reg:quantileerror", "quantile_loss_param": {"quantile_alpha": "[1E-1,9E-1]"}}
    document = edited(read_json(FIXTURES / "xgboost/3.0.5/targets.json"), "learner.objective", objective)
    expected = np.array(read_json(FIXTURES / "xgboost/3.0.5/predictions.json")["targets.json"])
    assert (expected[:, 0] > expected[:, 1]).any()
    jboost.to_xgboost(model := from_document(document), tmp_path / "again.json")
    for copy in model, reloaded(model, tmp_path), jboost.from_xgboost(tmp_path / "again.json"):
        assert_agree(jboost.predict(copy, table()), expected)
    assert_agree(jboost.predict(from_document(edited(document, "version", [3, 4, 0])), table()), np.sort(expected))
    params = dict(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9], n_rounds=1)
    assert jboost.fit(params, table(), np.arange(24), init_model=model).n_rounds == 3


def test_category_names_of_3_5_are_utf_8():
    folder = FIXTURES / "xgboost/3.5.0"
    names = frame(table(), LETTERS).astype({"tree": object})
    predictions = jboost.predict(jboost.from_xgboost(folder / "letters.ubj"), names)
    assert_agree(predictions, read_json(folder / "predictions.json")["letters.ubj"])


@pytest.mark.parametrize(("version", "margin"), [([3, 4, 1], -20.723267), ([3, 5, 0], -13.815511)])
def test_a_tiny_base_score_counts_as_its_version_reads_it(version, margin, tmp_path):
    document = edited(staircase(1), "learner.objective.name", "count:poisson") | {"version": version}
    model = from_document(edited(document, "learner.learner_model_param.base_score", "1E-9"))
    jboost.to_xgboost(model, tmp_path / "again.json")
    for copy in model, from_document(read_json(tmp_path / "again.json") | {"version": [3, 5, 0]}):
        assert_agree(jboost.predict(copy, column(0), output="margin"), [margin])


def test_an_export_lists_plain_category_names_as_both_3_2_and_3_5_do(tmp_path):
    def names_in(path):
        return read_json(path)["learner"]["gradient_booster"]["model"]["cats"]["enc"][2]

    old, new = (FIXTURES / "xgboost" / version / "frame.json" for version in ("3.2.0", "3.5.0"))
    jboost.to_xgboost(jboost.from_xgboost(new), tmp_path / "again.json")
    assert names_in(tmp_path / "again.json") == names_in(old) | names_in(new)


def test_a_normal_model_keeps_its_mean_and_log_variance(tmp_path):
    folder = FIXTURES / "xgboost/3.5.0"
    jboost.to_xgboost(model := jboost.from_xgboost(folder / "normal.json"), tmp_path / "again.json")
    for copy in reloaded(model, tmp_path), jboost.from_xgboost(tmp_path / "again.json"):
        assert_agree(jboost.predict(copy, table()), read_json(folder / "predictions.json")["normal.json"])
    with pytest.raises(ValueError, match="reg:normal.*pass base_margin"):
        jboost.fit({}, table(), np.arange(24), init_model=model)
    with pytest.raises(ValueError, match="'reg:normal'. To train, give it an objective"):
        jboost.refit(model, table(), np.arange(24), params={})


def test_an_old_estimators_file_brings_its_missing_value_and_labels(tmp_path):
    def with_record(**record):
        document = edited(staircase(3), "learner.objective.name", "binary:logitraw")
        return from_document(edited(document, "learner.attributes", {"scikit_learn": json.dumps(record)}))

    model = reloaded(with_record(missing=-999, classes_=["no", "yes"]), tmp_path)
    assert jboost.predict(model, column(-999, np.nan, -998)).tolist() == [3, 3, 0]
    assert model._classes == ("no", "yes")
    assert jboost.predict(with_record(missing=np.nan, classes_=[0, 1]), column(-999)).tolist() == [0]


def test_category_names_that_xgboost_garbled_are_an_error():
    garbled = {"offsets": [0, 1, 2], "values": [97, -61]}  # how 3.2 saves "a" and "é"
    document = edited(read_json(FIXTURES / "xgboost/3.2.0/frame.json"), f"{ENSEMBLE}.cats.enc.2", garbled)
    with pytest.raises(ValueError, match="XGBoost 3.2 garbled the category names"):
        from_document(document)
