"""The meaning of properties."""

import itertools
import operator
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import load, mlp, property_text

from nnverify.ir.errors import InputError
from nnverify.ir.formula import atoms, reasons

MODEL = mlp([([[1.0, 1.0]], [0.0])])
RELATIONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt, "=": operator.eq}
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}

numbers = st.sampled_from(["0", "1", "-1", "0.5", "1e0", "-.5", "3.", "2.5E-1"])
variables = st.sampled_from(["X_0", "X_1", "Y_0"])
terms = st.recursive(
    numbers | variables,
    lambda term: (
        st.tuples(st.sampled_from("+-"), term, term)
        | st.tuples(st.just("-"), term)
        | st.tuples(st.just("*"), numbers, term)
        | st.tuples(st.sampled_from("*/"), term, st.sampled_from(["3", "-2"]))
    ),
    max_leaves=3,
)
relations = st.sampled_from(list(RELATIONS))
formulas = st.recursive(
    st.tuples(relations, variables, numbers) | st.tuples(relations, terms, terms) | st.tuples(relations, *[terms] * 3),
    lambda part: (
        st.tuples(st.just("not"), part)
        | st.builds(lambda head, parts: (head, *parts), st.sampled_from(["and", "or"]), st.lists(part, max_size=3))
    ),
    max_leaves=8,
)


def show(tree):
    return tree if isinstance(tree, str) else f"({' '.join(map(show, tree))})"


def value(tree, point):
    if isinstance(tree, str):
        return Fraction(point[tree] if tree in point else float(tree))
    head, *operands = tree[0], *(value(operand, point) for operand in tree[1:])
    if head in RELATIONS:
        return all(map(RELATIONS[head], operands, operands[1:]))
    if head in OPERATORS:
        return -operands[0] if len(operands) == 1 else reduce(OPERATORS[head], operands)
    return {"and": all, "or": any, "not": lambda parts: not parts[0]}[head](operands)


@given(st.lists(formulas, min_size=1, max_size=3))
def test_the_property_and_its_cases_mean_what_the_text_says(asserted):
    problem = load(MODEL, property_text(2, 1, [], *map(show, asserted)))
    for *x, y in itertools.product([-1.0, 0.0, 1 / 3, 0.5, 1.0], repeat=3):
        expected = all(value(tree, {"X_0": x[0], "X_1": x[1], "Y_0": y}) for tree in asserted)

        def holds(region, x=x, y=y):
            return region.box.admits(np.array(x)).all() and reasons(region.formula, {"X": x, "Y": [y]}) is not None

        assert holds(problem.property) == expected
        assert any(map(holds, problem.cases)) == expected


def test_disjuncts_that_share_a_box_form_one_case():
    disjuncts = [f"(and (>= X_0 {low}) (<= X_0 {low + 1}) (>= Y_0 {y}))" for low in (0, 5) for y in (7, 8, 9)]
    cases = load(MODEL, property_text(2, 1, [], f"(or {' '.join(disjuncts)})")).cases
    assert [(case.box.lower[0], len(list(atoms(case.formula)))) for case in cases] == [(0, 3), (5, 3)]


def test_a_conjunction_of_many_disjunctions_is_not_expanded():
    holes = [f"(or (<= X_0 {k}) (>= X_0 {k}.5) (>= Y_0 {k}))" for k in range(60)]
    assert len(load(MODEL, property_text(2, 1, [(0, 100), (0, 1)], *holes)).cases) <= 1024


def test_deep_nesting():
    text = "(or (>= Y_0 9) (and (<= Y_0 8) " * 1000 + "(>= Y_0 1)" + "))" * 1000
    formula = load(MODEL, property_text(2, 1, [], text)).property.formula
    assert reasons(formula, {"Y": [2.0]}) is not None
    assert reasons(formula, {"Y": [0.0]}) is None


CLEAN = "; é\n" + property_text(2, 1, [(0, 1), (-2, 3)], "(>= Y_0 0.5)")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("latin-1"),
        CLEAN.replace(" ", "\t").rstrip().encode(),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        CLEAN.replace("(", "( ").replace(")", " ; )\n)").encode(),
        CLEAN.replace(" (", "(").replace(")\n", ")").encode(),
        CLEAN.replace("-2.0", "(- 2)").replace("3.0", "+30e-1").encode(),
        ("(set-logic QF_LRA)\n" + CLEAN.replace("const X_0", "fun X_0 ()") + "(check-sat)").encode(),
    ],
)
def test_any_way_of_saving_reads_the_same(content):
    (case,) = load(MODEL, content).cases
    assert (case.box.lower.tolist(), case.box.upper.tolist(), str(case.formula)) == (
        [0, -2],
        [1, 3],
        "Y_0 >= 0.5",
    )


HEAD = property_text(2, 1, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "(assert (<= X_0 1))\n(assert (<= X_7 1))", "line 5: X_7 is not declared"),
        (HEAD + "(assert (and (<= X_0 1)\n(<= Y_10 1)))", "line 5: Y_10 is not declared"),
        (HEAD + "(assert (<= Z 1))", "line 4: Z is not declared"),
        (
            HEAD + "(declare-const Y_1 Real)",
            r"line 4: Y_1 is declared, but .*model.onnx has 1 output \(Y_0\)",
        ),
        (HEAD.replace("(declare-const X_1 Real)", ""), "X_1 is never declared, but .* has 2 inputs"),
        (HEAD + "(declare-const speed Real)", "line 4: speed is neither an input"),
        (HEAD.replace("X_1 Real", "X_1 Int"), "line 2: X_1 is declared as Int"),
        (HEAD + "(assert (or\n(<= X_0 1)\n", "line 4: .* never closed"),
        (HEAD + "(assert (<= X_0 1)))", r"line 4, column 20: found '\)'"),
        (HEAD + "(assert (<= X_0 0,5))", "line 4, column 17: found '0,5', expected .*a number"),
        (HEAD + "(assert (<= X_0 nan))", "line 4: nan is not declared"),
        (HEAD + "(assert (<= X_0 1e999))", "line 4: 1e999 is too large"),
        (HEAD + "(assert (<= (* X_0 X_1) 1))", "line 4: only linear terms"),
        (HEAD + "(assert (<= (/ X_0 0) 1))", "line 4: division by zero"),
        (HEAD + "(assert (<= X_0 1) (<= X_1 1))", "line 4: assert takes one formula"),
        (HEAD + "(assert (not (<= X_0 1) (<= X_1 1)))", "line 4: not cannot take 2"),
        (HEAD + "(assert " + "(not " * 6000 + "(<= X_0 1)" + ")" * 6001, "line 4: the nesting is deeper"),
        ("(vnnlib-version <2.0>)", "line 1: has no declare-network"),
        (HEAD, "has no assert"),
    ],
    ids=lambda text: text[-30:],
)
def test_errors_name_the_file_the_line_and_the_cause(text, message):
    with pytest.raises(InputError, match=f"property.vnnlib: {message}"):
        load(MODEL, text)


operands = numbers | st.just("-0") | st.tuples(st.just("-"), numbers) | variables
plain = st.tuples(st.sampled_from(["<=", "<", ">=", ">"]), variables, operands)
conjunctions = st.lists(plain, min_size=1, max_size=4).map(lambda parts: ("and", *parts))
unions = st.lists(conjunctions, min_size=1, max_size=6).map(lambda parts: ("or", *parts))


@given(unions, st.lists(plain | conjunctions | unions, max_size=2))
def test_runs_that_are_read_in_bulk_mean_what_the_text_says(union, others):
    test_the_property_and_its_cases_mean_what_the_text_says.hypothesis.inner_test([union, *others])


def test_a_long_union_gives_the_cases_that_it_gives_when_read_piece_by_piece():
    ends = np.random.default_rng(0).integers(0, 60, (2500, 3))
    union = " ".join(f"(and (>= X_0 {a}) (< X_0 {b}) (>= Y_0 {c}))" for a, b, c in ends)

    def cases(text):
        problem = load(MODEL, property_text(2, 1, [(-1, 50), (0, 1)], f"(or {text})"))
        return [(np.array(case.box).tolist(), case.formula) for case in problem.cases]

    assert len(bulk := cases(union)) > 500
    assert bulk == cases(union.replace("(and", "( and"))
