"""What holds for every implementation of each stage of the pipeline."""

import subprocess
import sys
from concurrent.futures import Future

import numpy as np
import pytest
import torch

from shrinkpack.loading.common.draws import Draw, Span
from shrinkpack.loading.common.prefetch import prefetch
from shrinkpack.loading.rows.host import HostRows, in_memory
from shrinkpack.loading.rows.opening import open_split
from shrinkpack.loading.rows.resident import ResidentRows
from shrinkpack.loading.rows.transfer import on_device

CPU = torch.device("cpu")
KEPT = np.array([0, 3, 4, 17, 18, 30, 49])


def mapped_rows(paging):
    return lambda split: HostRows(split.split.fields, split.shards(), split.offsets, True, paging)


# tests/store/test_streaming.py holds the rows at a URL to these.
SOURCES = {
    "mapped": mapped_rows(None),
    "paged by rows": mapped_rows("rows"),
    "paged by shards": mapped_rows("shards"),
    "in memory": lambda split: in_memory(split, 0, split.split.fields, None),
    "some in memory": lambda split: in_memory(split, 0, split.split.fields, KEPT),
    "resident": lambda split: ResidentRows(split, 0, split.split.fields, CPU, None),
    "some resident": lambda split: ResidentRows(split, 0, split.split.fields, CPU, KEPT),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_source_gives_each_span_its_own_rows_in_order(pack, arrays, source, small_steps):
    order = np.random.default_rng(0).choice(KEPT, 61)
    spans = [Span(Draw(order[:40], order[40:], 4, CPU), 8, 40), Span(Draw(order[40:], order[:0], 4, CPU), 0, 21)]
    found = {name: [] for name in arrays}
    for reads in SOURCES[source](open_split(pack, "train")).parts(spans, 4):
        for span, (rows,) in on_device(reads, 4, CPU):
            assert span.start % 4 == 0 and (rows.numbers is not None or span.length <= 4)
            for name, column in rows.columns.items():
                found[name].append(column if rows.numbers is None else column[rows.numbers[span.start : span.stop]])
    for name, values in arrays.items():
        assert np.array_equal(torch.cat(found[name]), values[order[8:]])


class Lazy(Future):
    """It is never done until it is asked for its result."""

    def __init__(self, value):
        super().__init__()
        self.result = lambda: value


def finished(value):
    future = Future()
    future.set_result(value)
    return future


@pytest.mark.parametrize(("job", "most", "started"), [(finished, None, 3), (finished, 5, 3), (Lazy, 5, 6)])
def test_prefetching_keeps_the_order_and_its_distance(job, most, started):
    jobs = []
    results = prefetch((jobs.append(job(number)) or jobs[-1] for number in range(9)), 2, most)
    assert (next(results), len(jobs)) == (0, started)
    assert list(results) == list(range(1, 9))


def test_jobs_that_nobody_will_ask_for_are_cancelled():
    jobs = [Lazy(number) for number in range(9)]
    results = prefetch(jobs, 2)
    next(results)
    results.close()
    assert [job.cancelled() for job in jobs] == [False, True, True] + [False] * 6


def test_a_script_may_end_with_a_begun_pass(pack):
    code = (
        "import sys, shrinkpack\n"
        "next(resident := iter(shrinkpack.Loader(sys.argv[1], placement='device')))\n"
        "next(mapped := iter(shrinkpack.Loader(sys.argv[1], placement='disk')))"
    )
    done = subprocess.run([sys.executable, "-c", code, pack], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
