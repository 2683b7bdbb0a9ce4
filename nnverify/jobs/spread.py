"""One verification whose search is spread over a Dask cluster. It runs inside a worker, which is the Dask client."""

import time

from nnverify.engines import choose_engine
from nnverify.engines.auto import plan
from nnverify.ir.declared import Models
from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.ir.query import Query
from nnverify.ir.result import Result, Verdict
from nnverify.jobs.cluster.connection import Cluster, ClusterError, WorkersDiedError
from nnverify.jobs.cluster.engine import ENGINE, RemoteEngine
from nnverify.jobs.decide import Crew, Tell, decide, local_crew

_TASKS_PER_SEAT = 2  # one waits while one runs, which hides the round trip


def spread(models: Models, property_path: str, options: Options, address: str, deadline: float, tell: Tell) -> Result:
    if options.engine not in ("auto", ENGINE):
        raise InputError("--scheduler", f"only {ENGINE} can be spread over a cluster, and {options.engine} cannot")
    if options.trace:
        raise InputError("--scheduler", "a search that is spread over a cluster has no --trace")
    if options.certificate:
        raise InputError("--scheduler", "a search that is spread over a cluster cannot give a certificate")
    cluster = Cluster(address)

    def hire(query: Query, options: Options, tell: Tell) -> Crew:
        engines, reason = plan(query)
        if choose_engine(options) == "auto" and ENGINE not in engines:
            tell(f"only {ENGINE} can be spread, and {reason}; so the search stays on this machine")
            return local_crew(query, options, tell)
        if not cluster.seats():
            tell(f"waiting for a worker to join {address}")
        while not cluster.seats():
            time.sleep(0.1)
        return Crew(RemoteEngine(cluster, query, options), None, _TASKS_PER_SEAT * (options.workers or cluster.seats()))

    try:
        return decide(models, property_path, options, deadline, tell, hire=hire)
    except (ClusterError, WorkersDiedError) as error:
        return Result(Verdict.ERROR, str(error))
