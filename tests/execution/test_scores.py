import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sapwood.execution.scores import ScoreError
from sapwood.execution.scores import read_score as read_bytes


def read_score(metric, printed, *result, **options):
    return read_bytes(metric, printed.encode(errors="replace"), *result, **options)


seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
scores = st.floats(min_value=-1e100, max_value=1e100)
FORMS = [
    "loss: {}",
    "loss={}",
    "METRIC loss={}",
    '{{"loss": {}}}',
    "{}",
    "mean loss: {}",
    "step 3 | lr: 0.1 | loss: {}, acc: 4",
]


@seeded
@given(st.lists(scores, min_size=1, max_size=5), st.sampled_from(FORMS), st.sampled_from(["\n", "\r\n", "\r"]))
def test_the_last_value_counts_in_every_form(values, form, ending):
    output = "".join(form.format(repr(value)) + ending + "val_loss: 7" + ending for value in values)
    assert read_score("loss", output).value == values[-1]


@seeded
@given(
    st.lists(st.sampled_from(["loss", ":", "=", "1", ".", ",", "e", "-", "nan", "{", "}", '"', " ", "\n", "٣", "_"]))
    | st.text()
)
def test_any_output_gives_a_finite_score_or_a_reason(parts):
    try:
        assert abs(read_score("loss", "".join(parts)).value) < 1e150
    except ScoreError as error:
        assert str(error)


@seeded
@given(scores, scores, st.sampled_from(FORMS), st.sampled_from(FORMS[:4]), st.booleans())
def test_a_second_value_is_refused_where_the_baseline_printed_one(true, forged, form, forged_form, first):
    expected = read_score("loss", form.format(1.5)).form
    lines = [form.format(true), forged_form.format(forged)][:: -1 if first else 1]
    try:
        assert read_score("loss", "\n".join(lines), expected=expected).value == true
    except ScoreError as error:
        assert "forged" in str(error)


@pytest.mark.parametrize(
    ("output", "value"),
    [
        ("LOSS : 1e-3", 0.001),
        ("loss: 92.5%", 92.5),
        ("loss: 1.25 ms", 1.25),
        ("loss: 1.25s (best so far)", 1.25),
        ("loss: .5.", 0.5),
        ("loss: −2", -2),
        ("loss: 1_000", 1000),
        ("\ufeff\x1b[1mloss\x1b[0m: \x1b[32m3\x1b[0m", 3),
        ("100%|██| 5/5 [00:01<00:00, 4.2it/s, loss=0.25]", 0.25),
        ("{'loss': np.float64(0.3), 'epoch': 1.0}", 0.3),
        ('{\n  "name": "x",\n  "Loss": 4\n}\ndone', 4),
        ('{"loss": "0.5"}', 0.5),
        ("loss: 2\n17\ntrain/loss: 9\nloss_total: 9", 2),
        ("loss: 0.1 200 examples", 0.1),
        ("loss: 0.4\ntrain loss: 0.95", 0.4),
        ("epoch 1 loss: 3\nFinal loss: 2", 2),
        ("Mean loss: 2", 2),
        ('{"loss": 2, "feedback": "loss: 9", "nested": {"loss": 9}}', 2),
    ],
)
def test_scores_as_people_print_them(output, value):
    assert read_score("loss", output).value == value


@pytest.mark.parametrize(
    "text", ["1,234", "0,85", "3/4", "1:30", "1.2.3", "1 234", "0x10", "0m1.25s", "2 min 30 s", "1.2 x 10^"]
)
def test_an_ambiguous_number_is_refused_by_name(text):
    with pytest.raises(ScoreError, match=f"'{re.escape(text)}'.*more than one way"):
        read_score("loss", f"loss: {text}")


@pytest.mark.parametrize("text", ["nan", "-inf", "Infinity", "1e999", "None", "tensor(nan)"])
def test_a_last_value_that_is_no_number_is_a_failure_not_the_one_before(text):
    with pytest.raises(ScoreError, match="finite"):
        read_score("loss", f"loss: 1\nloss: {text}")


@pytest.mark.parametrize("value", ["NaN", "true", "null", "[1]", '"high"', "1" + "0" * 400])
def test_json_must_hold_a_finite_number(value):
    with pytest.raises(ScoreError, match="finite"):
        read_score("loss", "", f'{{"loss": {value}}}')


def test_the_result_file_wins_and_carries_items_feedback_and_other_metrics():
    score = read_score(
        "loss", "loss: 9", json.dumps({"loss": 1, "items": {"a": True, "b": 0.5}, "feedback": "ok", "n": 2})
    )
    assert (score.value, score.items, score.feedback, score.metrics) == (1, {"a": 1, "b": 0.5}, "ok", {"n": 2})
    with pytest.raises(ScoreError, match="item 'a'"):
        read_score("loss", '{"loss": 1, "items": {"a": NaN}}')


def test_a_change_of_unit_is_refused_and_a_log_may_grow():
    with pytest.raises(ScoreError, match="same unit"):
        read_score("t", "t: 900 ms", expected=read_score("t", "t: 1.2 s").form)
    assert read_score("t", "t: 2 seconds", expected=read_score("t", "t: 1 second").form).value == 2
    assert read_score("t", "t: 3\nt: 2", expected=read_score("t", "t: 5\nt: 5").form).value == 2
