"""A final softmax or sigmoid is removed where the property allows it, and never otherwise."""

import numpy as np
import pytest
from support import load, model_of, node, property_text, verify

from nnverify.ir.rounding import FLOAT32, REAL
from nnverify.passes.endings import use_endings

SOFTMAX, SIGMOID = (model_of([node(operator, "x")], [3]) for operator in ("Softmax", "Sigmoid"))
ROWS = model_of([node("Softmax", "x", axis=0)], [3, 1, 1])
COLUMNS = model_of([node("Softmax", "x")], [3, 1])
OUTRANKED = "(or (>= Y_1 Y_0) (>= Y_2 Y_0))"


@pytest.mark.parametrize(
    ("model", "assertion", "in_real", "in_float32"),
    [
        (SOFTMAX, OUTRANKED, True, True),
        (ROWS, OUTRANKED, True, True),
        (COLUMNS, OUTRANKED, False, False),
        (SOFTMAX, "(>= Y_1 Y_0)", True, False),
        (SOFTMAX, "(and (>= Y_1 Y_0) (>= Y_2 Y_0))", True, False),
        (SOFTMAX, "(>= Y_1 0.5)", False, False),
        (SOFTMAX, "(>= Y_1 (+ Y_0 0.1))", False, False),
        (SOFTMAX, "(>= Y_1 (* 2 Y_0))", False, False),
        (SOFTMAX, "(>= Y_1 X_0)", False, False),
        (SIGMOID, "(and (>= Y_1 0.9) (< Y_0 0.5))", True, True),
        (SIGMOID, "(>= Y_1 Y_0)", True, False),
        (SIGMOID, "(>= (+ Y_1 Y_0) 1)", False, False),
    ],
)
def test_it_is_removed_only_where_the_property_allows(model, assertion, in_real, in_float32):
    problem = load(model, property_text(3, 3, [(-1, 1)] * 3, assertion))
    removed = [use_endings(problem, precision).model.network.is_piecewise_linear for precision in (REAL, FLOAT32)]
    assert removed == [in_real, in_float32]


@pytest.mark.parametrize(
    ("model", "box", "assertion"),
    [
        (SOFTMAX, [(2e-9, 3e-9), (0, 1e-9), (-1, -1)], OUTRANKED),  # too close to tell apart
        (SOFTMAX, [(-200, -199), (-300, -299), (0, 0)], "(>= Y_1 Y_0)"),  # both underflow
        (SIGMOID, [(30, 31), (20, 21), (0, 0)], "(>= Y_1 Y_0)"),
        (SIGMOID, [(20, 21)] * 3, "(>= Y_0 1)"),
    ],
)
def test_a_tie_in_float32_is_not_proved_away(model, box, assertion):
    assert verify(model, property_text(3, 3, box, assertion), arithmetic="float32").verdict == "sat"


@pytest.mark.parametrize("arithmetic", ["real", "float32"])
@pytest.mark.parametrize(("sign", "comparison"), [(1, ">="), (-1, "<=")])
def test_a_threshold_becomes_that_of_the_logit(arithmetic, sign, comparison):
    def verdict(gap):
        limit = 1 / (1 + np.exp(-2 * sign)) + sign * gap
        text = property_text(3, 3, [(-2, 2)] * 3, f"({comparison} (* 3 Y_1) {3 * limit})")
        return verify(SIGMOID, text, arithmetic=arithmetic).verdict

    assert (verdict(-1e-5), verdict(1e-5)) == ("sat", "unsat")


@pytest.mark.parametrize("arithmetic", ["real", "float32"])
def test_the_limits_of_a_clip_hold_with_no_slack(arithmetic):
    model = model_of([node("Clip", "x,a,b")], [1], a=-0.5, b=6.0)
    assertions = ["(or (> Y_0 6) (< Y_0 -0.5))", "(>= Y_0 6)", "(<= Y_0 -0.5)"]
    verdicts = [verify(model, property_text(1, 1, [(-9, 9)], a), arithmetic=arithmetic).verdict for a in assertions]
    assert verdicts == ["unsat", "sat", "sat"]
