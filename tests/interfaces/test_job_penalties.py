"""Jobs with penalties and learned transforms."""

import pytest
from job_places import ROWS, only
from job_places import warehouse as warehouse

from .test_job_tables import restore

GATES = "gates = { no_separation = true, min_n = 100, min_auc = 0.55, max_coefficient_shift = 1e-6 }"


def test_a_penalised_job_passes_every_gate_and_scores_every_row(warehouse):
    warehouse.write(f'penalty = "ridge"\nmissing = "keep"\nmin_level_rows = 5\n{GATES}', formula="y ~ scale(x) + kind")
    assert [warehouse.run("first"), warehouse.run("second")] == [0, 0]
    statistics = warehouse.read("statistics")
    assert statistics["penalty"].to_list() == ["ridge"] * 2 and statistics["strength"].min() > 0
    assert warehouse.read("coefficients")["p_value"].is_null().all()
    assert warehouse.read("runs")["n_unscored"].to_list() == [0, 0]
    warehouse.load(ROWS.with_columns(-ROWS["x"]))
    assert warehouse.run("reversed") == 3


def test_released_tables_gain_the_penalty_and_its_strength(warehouse):
    restore(warehouse, 1)
    warehouse.write('penalty = "lasso"\nstrength = 0.01')
    assert warehouse.run("new") == 0
    assert warehouse.read("statistics").select("penalty", "strength").rows() == [(None, None), ("lasso", 0.01)]


@only("files")
@pytest.mark.parametrize("term", ["ns(x, 3)", "poly(x, 2)", "qcut(x, 3)"])
def test_the_shift_gate_refuses_columns_that_are_learned_afresh(warehouse, capsys, term):
    warehouse.write(GATES, formula=f"y ~ {term}")
    assert warehouse.run("gated") == 2
    assert f"cannot compare the coefficients of '{term}'" in capsys.readouterr().err
    warehouse.write("gates = { min_n = 100 }", formula=f"y ~ {term}")
    assert warehouse.run("ungated") == 0
