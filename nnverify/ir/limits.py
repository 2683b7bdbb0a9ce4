"""The largest inputs that are read, each well above what users bring. docs/inputs.md lists them."""

MAX_BYTES = 2**31  # of a model or of arrays, also after decompression; it is protobuf's own limit
MAX_TEXT_BYTES = 2**29  # of a property or a table
MAX_GATE_BYTES = 2**22
MAX_LINES = 2_000_000  # of a list of instances; a spreadsheet may save a million blank ones
MAX_DEPTH = 5000  # of a property's brackets
MAX_VARIABLES = 2**24  # of a property
MAX_CASES = 1_000_000  # input boxes of a property
MAX_ELEMENTS = 2**27  # of a tensor, and of a property's boxes together
MAX_COMPUTED = 2**29  # elements of all the tensors that a model computes


def over_size(limit: int) -> str:
    size = f"{limit >> 30} GiB" if limit >= 2**30 else f"{limit >> 20} MiB"
    return f"is larger than the limit of {size}"
