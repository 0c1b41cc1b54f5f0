import inspect
from annotationlib import Format
from dataclasses import FrozenInstanceError

import pandas as pd
import pytest

import blastwise as bw
from tests.assertions import raises_code


@pytest.mark.parametrize(
    ("function", "keyword"),
    [
        (bw.charge_limit, "distance"),
        (bw.charge_table, "frequency"),
        (bw.site_map, "charge"),
        (bw.design, "floors"),
        (bw.Question.design, "floors"),
    ],
)
def test_signature_lists_every_keyword(function, keyword):
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    assert keyword in parameters
    assert all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values())


def test_answers_share_one_frozen_problem(law, houses):
    question = bw.Question(law, "5mm/s", houses, blast=bw.PlannedBlast(position=(0, 0)))
    assert question.charge_limit().problem is question.plan().problem is question.problem
    assert question.problem.receptors.names.tolist() == ["West", "North", "Far"]
    with pytest.raises(FrozenInstanceError):
        question.problem.confidence = 0.5


@pytest.mark.parametrize(
    ("method", "options", "code"),
    [
        ("charge_limit", {}, "missing-receptor"),
        ("charge_limit", {"blast": bw.PlannedBlast(40)}, "unused-charge"),
        ("charge_table", {"receptor": bw.Receptor(distance=300)}, "inapplicable-option"),
        ("charge_table", {"frequency": 0}, "invalid-option"),
        ("charge_table", {"airblast_limit": "120dB"}, "missing-airblast-model"),
        ("retime", {}, "missing-drill-plan"),
    ],
)
def test_unanswerable_question_is_rejected(law, method, options, code):
    with raises_code(code):
        getattr(bw.Question(law, "5mm/s", **options), method)()


def test_mistyped_input_column_is_rejected(site_model):
    planned = {"charge": [50, 60], "distance": [300, 400], "monitr": ["School"] * 2}
    for form in (planned, pd.DataFrame(planned)):
        with pytest.raises(bw.BlastwiseError, match="monitr"):
            site_model.predict(form)
