import numpy as np
import pytest
import raw_tables
from sklearn.metrics import log_loss


@pytest.mark.parametrize("name", ["credit_data", "Chile"])
def test_ridge_on_a_raw_table_scores_every_row_as_well_as_a_tuned_pipeline(name):
    train, test = raw_tables.split(raw_tables.read(name), seed=0)
    assert test.isna().any(axis=None)
    predicted, in_sql = raw_tables.scores(raw_tables.ridge(train), test)
    assert raw_tables.n_unusable(predicted) == 0
    np.testing.assert_allclose(in_sql, predicted, rtol=1e-9)
    theirs = raw_tables.tuned_pipeline(train).predict_proba(test.drop(columns="y"))
    assert log_loss(test["y"], predicted) < 1.01 * log_loss(test["y"], theirs)
