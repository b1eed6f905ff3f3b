import pytest

checks = pytest.importorskip("sklearn.utils.estimator_checks")
estimators = pytest.importorskip("jboost.sklearn")


def beyond_reach(estimator):
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    if isinstance(estimator, estimators.JBoostRanker):
        return dict.fromkeys([*names, "check_sample_weights_not_overwritten"], "a ranker weights whole queries")
    return dict.fromkeys(names, "asks for 1e-7, which float32 cannot give")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No tree split", "ignore:.*become equal in float32")
@checks.parametrize_with_checks(
    [getattr(estimators, name)(n_estimators=10) for name in estimators.__all__], expected_failed_checks=beyond_reach
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
