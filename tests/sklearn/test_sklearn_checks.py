import pytest

checks = pytest.importorskip("sklearn.utils.estimator_checks")
estimators = pytest.importorskip("jboost.sklearn")


def beyond_reach(estimator):
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    if isinstance(estimator, estimators.JBoostRanker):
        return dict.fromkeys([*names, "check_sample_weights_not_overwritten"], "a ranker weights whole queries")
    if hasattr(estimator, "effort"):
        return dict.fromkeys(names, "the copies of a row may fall into different folds")
    return dict.fromkeys(names, "asks for 1e-7, which float32 cannot give")


def quick(name):
    return getattr(estimators, name)(**dict(effort="fast", folds=2) if "Auto" in name else dict(n_estimators=10))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No tree split", "ignore:.*become equal in float32")
@checks.parametrize_with_checks(list(map(quick, estimators.__all__)), expected_failed_checks=beyond_reach)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
