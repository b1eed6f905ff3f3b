import numpy as np
import pytest

from jboost._auto.portfolio import EFFORTS, SETTINGS, Effort

checks = pytest.importorskip("sklearn.utils.estimator_checks")
estimators = pytest.importorskip("jboost.sklearn")


class OneQueryRanker(estimators.JBoostRanker):
    """The checks pass no queries."""

    def fit(self, X, y, *, sample_weight=None):
        rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
        return super().fit(X, y, group=[rows], sample_weight=sample_weight)

    def score(self, X, y, *, sample_weight=None):
        return super().score(X, y, qid=np.zeros(len(np.asarray(y)), int), sample_weight=sample_weight)


def beyond_reach(estimator):
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    if isinstance(estimator, estimators.JBoostRanker):
        return dict.fromkeys([*names, "check_sample_weights_not_overwritten"], "a ranker weights whole queries")
    if hasattr(estimator, "effort"):
        return dict.fromkeys(names, "the copies of a row may fall into different folds")
    return dict.fromkeys(names, "asks for 1e-7, which float32 cannot give")


def quick(name):
    kind = OneQueryRanker if name == "JBoostRanker" else getattr(estimators, name)
    return kind(**dict(effort="fast", folds=2) if "Auto" in name else dict(n_estimators=10))


@pytest.fixture(autouse=True)
def _one_setting(monkeypatch):
    """The checks are about the estimators, and make hundreds of fits, so each search is as small as can be."""
    monkeypatch.setitem(EFFORTS, "fast", Effort(SETTINGS[:1], rounds=30, min_rate=0.2, refits=1))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No tree split", "ignore:.*become equal in float32")
@checks.parametrize_with_checks(list(map(quick, estimators.__all__)), expected_failed_checks=beyond_reach)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
