"""Work on a Dask cluster. Only this package imports Dask."""

from importlib.util import find_spec

from nnverify.ir.errors import InputError

if not find_spec("distributed"):
    raise InputError("--scheduler", "it needs Dask: pip install 'nnverify[cluster]'")
