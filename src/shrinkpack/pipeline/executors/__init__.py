"""Where jobs run: in this process, in local workers or on a Dask cluster. The jobs are the same everywhere."""

from shrinkpack.options import Options
from shrinkpack.pipeline.executors.base import Executor, Inline, Job, Lost, Watch, chunked, usable_cores

__all__ = ["Executor", "Inline", "Job", "Lost", "Watch", "chunked", "open_executor"]


def open_executor(options: Options) -> Executor:
    """Use it as a context manager. Local workers start only when there is work."""
    if options.scheduler is not None:
        from shrinkpack.pipeline.executors.cluster import Cluster

        return Cluster(options.scheduler, options.timeout)
    from shrinkpack.pipeline.executors.pool import Pool

    return Pool(options.workers or usable_cores(), options.timeout)
