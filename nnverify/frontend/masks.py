"""Attention masks: tensors that are −∞ in places, on their way to a softmax. An index of -1 marks such a place."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nnverify.frontend.graph import Constant, Tensor, Value


def through_masks(
    operands: Sequence[Value], finite: Callable[[list[Value]], Value], places: Callable[[list[Constant]], Constant]
) -> Value:
    """`finite` is the operator on values with no mask, and `places` gives its mask from those of its operands."""
    masks = [np.asarray(x.index < 0 if isinstance(x, Tensor) else x == -np.inf) for x in operands]
    if not any(mask.any() for mask in masks) or not any(isinstance(x, Tensor) for x in operands):
        return finite([*operands])
    y = finite([_filled(x, mask) for x, mask in zip(operands, masks, strict=True)])
    assert isinstance(y, Tensor)
    return replace(y, index=np.where(places(masks), -1, y.index), is_masked=True)


def _filled(x: Value, mask: Constant) -> Value:
    if isinstance(x, Tensor):
        return replace(x, index=np.where(mask, 0, x.index), is_masked=False)
    return np.where(mask, np.zeros((), x.dtype), x)
