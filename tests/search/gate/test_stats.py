import pytest

from sapwood.search.gate.stats import Spread


@pytest.mark.parametrize(
    ("df", "tail", "quantile"),
    [(1, 0.025, 12.706), (2, 0.01, 6.965), (4, 0.025, 2.776), (30, 0.001, 3.385), (120, 0.025, 1.980)],
)
def test_margins_match_tables_of_students_t(df, tail, quantile):
    assert Spread(1, df).margin(tail) == pytest.approx(quantile, abs=0.001)


@pytest.mark.parametrize(("df", "other_df", "critical"), [(1, 1, 161.4), (5, 10, 3.326), (40, 2, 19.47)])
def test_spreads_compare_as_in_tables_of_f(df, other_df, critical):
    assert Spread((1.01 * critical) ** 0.5, df).exceeds(Spread(1, other_df), 0.05)
    assert not Spread((0.99 * critical) ** 0.5, df).exceeds(Spread(1, other_df), 0.05)
