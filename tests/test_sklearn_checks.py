import pytest

checks = pytest.importorskip("sklearn.utils.estimator_checks")
estimators = pytest.importorskip("jboost.sklearn")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No tree split")
@checks.parametrize_with_checks([getattr(estimators, name)(n_estimators=10) for name in estimators.__all__])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
