"""The `ai.onnx.ml` operators around scikit-learn's models and pipelines."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnverify.frontend.graph import Constant, Tensor, UnsupportedError, Value, moved
from nnverify.frontend.linear import difference, executed, total
from nnverify.frontend.nonlinear import applied, matrix_product, product, quotient
from nnverify.frontend.operators.constants import converted
from nnverify.frontend.operators.logic import at_least
from nnverify.frontend.operators.reductions import REDUCTIONS
from nnverify.frontend.operators.table import Call, rule
from nnverify.frontend.softmax import softmax
from nnverify.ir.functions import Function
from nnverify.ir.problem import Ending, Squashing

_SINGLE = np.dtype(np.float32)  # of these operators' attributes and results


def _floats(call: Call, name: str, default: float) -> Constant:
    return np.array(call.attributes.get(name, [default]), _SINGLE)


@rule("ai.onnx.ml.Scaler")
def scaler(call: Call) -> Value:
    centred = difference(call.graph, call.real(), _floats(call, "offset", 0))
    return converted(call.graph, product(call.graph, centred, _floats(call, "scale", 1)), _SINGLE)


@rule("ai.onnx.ml.Imputer", limits="NaN as the value to replace")
def imputer(call: Call) -> Value:
    if not math.isnan(call.number("replaced_value_float", 0)):
        raise UnsupportedError("it replaces a number")
    return call.real()


@rule("ai.onnx.ml.Binarizer")
def binarizer(call: Call) -> Value:
    threshold = np.array(call.number("threshold", 0))
    return difference(call.graph, 1.0, at_least(call.graph, threshold, call.real()), exact=True)


@rule("ai.onnx.ml.Normalizer", limits="the L1 or the L2 norm")
def normalizer(call: Call) -> Value:
    graph, x, norm = call.graph, call.graph.tensor(call.real()), call.attributes.get("norm", b"MAX").decode()
    if norm not in ("L1", "L2"):
        raise UnsupportedError(f"its norm is {norm}")
    ending = graph.endings.get(x.node, Ending())
    is_softmax = ending.squashing == Squashing.SOFTMAX and ending.lower == 0 and ending.length == x.shape[-1]
    if norm == "L1" and is_softmax and np.array_equal(x.index.ravel(), np.arange(graph.size_of(x))):
        y = executed(graph, x, 2 * ending.roundings)  # it already sums to 1
        graph.endings[y.node], graph.logits[y.node] = (
            ending._replace(roundings=3 * ending.roundings),
            graph.logits[x.node],
        )
        return replace(y, dtype=_SINGLE)
    return converted(graph, quotient(graph, x, REDUCTIONS[f"Reduce{norm}"](graph, x)), _SINGLE)


@rule("ai.onnx.ml.LinearRegressor", "ai.onnx.ml.LinearClassifier", limits="no use of the label")
def linear_model(call: Call) -> Sequence[Value | None]:
    graph, x = call.graph, moved(converted(call.graph, call.real(), _SINGLE), np.atleast_2d)
    weights = _floats(call, "coefficients", 0).reshape(-1, x.shape[-1]).T
    scores: Tensor = total(graph, [matrix_product(graph, x, weights), _floats(call, "intercepts", 0)])
    transform, classifies = call.attributes.get("post_transform", b"NONE"), call.operator == "LinearClassifier"
    if weights.shape[1] == 1 and (classifies or transform != b"NONE"):
        raise UnsupportedError("it makes more of its single score")
    if transform == b"SOFTMAX":
        scores = softmax(graph, scores)
    elif transform == b"LOGISTIC":
        scores = applied(graph, Function.SIGMOID, scores)
    elif transform != b"NONE":
        raise UnsupportedError(f"its transform is {transform.decode()}")
    return [None, scores] if classifies else [scores]


@rule("ai.onnx.ml.ArrayFeatureExtractor", limits="constant indices")
def extract(call: Call) -> Value:
    columns = call.integers("", 1)
    return moved(call.inputs[0], lambda x: np.atleast_2d(x)[..., columns])


@rule("ai.onnx.ml.FeatureVectorizer", limits="inputs of the stated sizes")
def vectorize(call: Call) -> Value:
    rows = [moved(converted(call.graph, x, _SINGLE), np.atleast_2d) for x in call.inputs]
    if [x.shape[1:] for x in rows] != [(size,) for size in call.attributes["inputdimensions"]]:
        raise UnsupportedError("it pads or cuts its inputs")
    return call.graph.combined(rows, np.hstack)


@rule("ai.onnx.ml.ZipMap")
def zip_map(call: Call) -> Value:
    """A dictionary is read in the order of its keys."""
    order = np.argsort(call.attributes.get("classlabels_int64s") or call.attributes["classlabels_strings"])
    return moved(call.inputs[0], lambda x: x[..., order])
