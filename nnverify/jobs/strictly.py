"""A verification in which a property that holds of every network is an error. It runs inside a worker."""

from functools import partial

from nnverify.jobs.decide import decide

strictly = partial(decide, strict=True)
