"""The ready-made properties, by the names that `nnverify spec` and a gate file know them by."""

from nnverify.properties.regions import Equivalent, Monotone, Range
from nnverify.properties.robustness import Robustness

Ready = Robustness | Range | Monotone | Equivalent

KINDS: dict[str, type[Ready]] = {
    "robustness": Robustness,
    "range": Range,
    "monotone": Monotone,
    "equivalent": Equivalent,
}
