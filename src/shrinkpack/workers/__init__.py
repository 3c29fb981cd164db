"""Jobs run in this process, in local workers or on a Dask cluster, and are the same everywhere."""

from shrinkpack.options import Options
from shrinkpack.resources import usable_cores
from shrinkpack.workers.executor import Executor


def open_executor(options: Options) -> Executor:
    """Return an executor to use as a context manager. Local workers start only when there is work."""
    if options.scheduler is not None:
        from shrinkpack.workers.cluster import Cluster

        return Cluster(options.scheduler, options.timeout)
    from shrinkpack.workers.pool import Pool

    return Pool(options.workers or usable_cores(), options.timeout)
