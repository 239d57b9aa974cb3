"""Tests of experiments, against SciPy."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import fulmar


@pytest.mark.parametrize(("rows", "offset"), [(9, 0), (200, 1e9), (1_000_000, 0)])
def test_differences_are_those_of_scipy(db, rows, offset):
    rng = np.random.default_rng(rows)
    treated = rng.permutation(rows) % 3 == 0
    values = rng.integers(0, 20, rows) * (1 + treated / rows**0.5) + offset
    missing, unassigned = (np.arange(rows) % step == step - 1 for step in (10, 17))
    db.sql("CREATE TABLE e (v DOUBLE, b BOOLEAN)")
    db.insert(
        "e",
        pa.table({"v": pa.array(values, mask=missing), "b": pa.array(treated, mask=unassigned)}),
    )
    calls = f"welch_test(v, b, 0.99), proportion_test(v > {offset + 8}, b)"
    [(welch, proportion)] = db.sql(f"SELECT {calls} FROM e").fetchall()

    known = ~missing & ~unassigned
    control, treatment = values[known & ~treated] - offset, values[known & treated] - offset
    test = stats.ttest_ind(treatment, control, equal_var=False)
    assert list(welch.values()) == pytest.approx(
        [
            control.mean() + offset,
            treatment.mean() + offset,
            treatment.mean() - control.mean(),
            *test.confidence_interval(0.99),
            test.statistic,
            test.df,
            test.pvalue,
        ],
        rel=1e-5,
    )

    arms = [control > 8, treatment > 8]
    test = stats.chi2_contingency([[arm.sum(), (~arm).sum()] for arm in arms], correction=False)
    difference = arms[1].mean() - arms[0].mean()
    margin = stats.norm.ppf(0.975) * sum(arm.var() / len(arm) for arm in arms) ** 0.5
    expected = [
        arms[0].mean(),
        arms[1].mean(),
        difference,
        difference - margin,
        difference + margin,
    ]
    expected += [np.sign(difference) * test.statistic**0.5, test.pvalue]
    assert list(proportion.values()) == pytest.approx(expected)


def test_what_cannot_be_computed_is_null(db):
    rows = """(VALUES (1, 5.0, true), (2, 5.0, true), (2, 5.0, true), (2, 7.0, false), (2, 7.0, false),
        (3, 'inf'::DOUBLE, true), (3, 1.0, true), (3, 1.0, false), (3, 2.0, false)) AS v (g, v, b)"""
    calls = "welch_test(v, b), proportion_test(v > 0, b)"
    answer = db.sql(f"SELECT {calls} FROM {rows} GROUP BY g ORDER BY g").fetchall()
    assert [(w["difference"], w["p_value"], p["p_value"]) for w, p in answer] == [
        (None, None, None),
        (-2, None, None),
        (None, None, None),
    ]


@pytest.mark.parametrize(
    ("counts", "weights"),
    [([5012, 4988], None), ([0, 7, 3], None), ([900_000_000, 100_020_000], [9, 1]), ([4, 4], None)],
)
def test_sample_ratios_are_those_of_scipy(db, counts, weights):
    arguments = [counts, weights] if weights else [counts]
    [(ours,)] = db.sql(f"SELECT sample_ratio_test({str(arguments)[1:-1]})").fetchall()
    expected = weights and np.multiply(weights, sum(counts) / sum(weights))
    assert list(ours.values()) == pytest.approx(list(stats.chisquare(counts, expected)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("welch_test(1, 'treatment')", "write welch_test"),
        ("proportion_test(true, true, 95)", "between 0 and 1"),
        ("sample_ratio_test([1, 2], [1])", "one of each"),
        ("sample_ratio_test([1, NULL])", "0 or more"),
        ("sample_ratio_test([1, 2], [1, 0])", "above 0"),
    ],
)
def test_a_bad_call_says_what_is_wrong(db, call, message):
    with pytest.raises(fulmar.Error, match=message) as raised:
        db.sql(f"SELECT {call}")
    assert raised.value.kind == "invalid"
