"""Writes a ready-made property as VNN-LIB."""

import numpy as np

from nnverify.jobs.load import load_model
from nnverify.properties.statement import Claim
from nnverify.report.spec import spec_text


def spec(model_path: str, claim: Claim, version: str = "2.0", arithmetic: str = "float32") -> bytes:
    with np.errstate(all="ignore"):
        return spec_text(claim.state(load_model(model_path)), version, arithmetic).encode()
