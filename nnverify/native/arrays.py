"""Array types. A kernel's signature is read from them, so each names its element type and its rank."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Layout(NamedTuple):
    dtype: str
    rank: int


Floats = NDArray[np.float64]
"""Of any rank; not for kernels."""

Vector = Annotated[Floats, Layout("float64", 1)]
Table = Annotated[Floats, Layout("float64", 2)]
Indices = Annotated[NDArray[np.int64], Layout("int64", 1)]
IndexTable = Annotated[NDArray[np.int64], Layout("int64", 2)]
Flags = Annotated[NDArray[np.bool_], Layout("bool", 1)]
FlagTable = Annotated[NDArray[np.bool_], Layout("bool", 2)]
SingleVector = Annotated[NDArray[Any], Layout("float32", 1)]
SingleTable = Annotated[NDArray[Any], Layout("float32", 2)]
SingleTables = Annotated[NDArray[Any], Layout("float32", 3)]

Columns = Annotated[NDArray[np.uint32], Layout("uint32", 1)]
"""For inner loops: an unsigned index needs no test for counting from the end."""
ColumnTable = Annotated[NDArray[np.uint32], Layout("uint32", 2)]
