import pytest

import hpcml
from tests.helpers import conformity


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        hpcml.LogisticRegression(),
        hpcml.Ridge(),
        hpcml.PCA(),
        hpcml.GradientBoostingClassifier(trees=20),
        hpcml.GradientBoostingRegressor(trees=20),
    ],
    ids=repr,
)
def test_scikit_learns_checks(estimator):
    assert conformity(estimator) == {}
