import compileall
import os
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from support import ROOT, mlp, property_text, random_layers, save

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

    # With PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the package anew.
    compileall.compile_dir(ROOT / "nnverify", quiet=2)
    os.environ["NNVERIFY_CACHE"] = str(request.config.cache.mkdir("nnverify"))
    sys.setrecursionlimit(30_000)
    warm_up()


@pytest.fixture
def endless(tmp_path):
    """Safe, since its two halves are equal, but far too hard to prove."""
    (first, bias), (last, _) = random_layers(np.random.default_rng(0), [40, 60, 1])
    model = mlp([(np.vstack([first, first]), np.tile(bias, 2)), (np.hstack([last, -last]), [0.0])])
    return save(tmp_path, model, property_text(40, 1, [(-1, 1)] * 40, "(>= Y_0 0.01)"))
