import os
import sys

import pytest
from hypothesis import HealthCheck, settings

# Seeded and quick by default. NNVERIFY_EXAMPLES=2000 searches harder, with fresh seeds.
_examples = os.environ.get("NNVERIFY_EXAMPLES")
settings.register_profile(
    "nnverify",
    max_examples=int(_examples or 60),
    derandomize=_examples is None,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("nnverify")


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels(request):
    """Compiled once, into a cache of the tests' own."""
    from nnverify.jobs.warmup import warm_up

    os.environ["NNVERIFY_CACHE"] = str(request.config.cache.mkdir("nnverify"))
    sys.setrecursionlimit(30_000)
    warm_up()
