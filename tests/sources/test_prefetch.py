import itertools
import sys
import threading
from types import SimpleNamespace

import pytest

from shrinkpack.sources.tree import folder


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux prefetches")
@pytest.mark.parametrize("cold", [False, True])
def test_the_rest_is_requested_once_and_only_from_a_cold_disk(monkeypatch, cold):
    blocks, requested = itertools.count(step=cold), []
    monkeypatch.setattr("resource.getrusage", lambda who: SimpleNamespace(ru_inblock=next(blocks)))
    monkeypatch.setattr(folder, "_request", requested.append)
    paths, before = [str(i) for i in range(100)], set(threading.enumerate())
    assert list(folder.prefetching(range(100), paths)) == list(range(100))
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
    assert requested == ([paths[2:]] if cold else [])
