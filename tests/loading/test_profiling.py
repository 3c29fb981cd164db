import pytest
from torch.utils.data import DataLoader

from shrinkpack import profile


def test_tells_waiting_from_working(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("shrinkpack.loading.profiling.perf_counter", lambda: clock[0])

    class Slow:
        def __iter__(self):
            clock[0] += 4  # workers starting up
            return self

        def __next__(self):
            clock[0] += 1
            return "batch"

    timed = profile(Slow())
    assert timed.share == 0
    for _ in timed:
        clock[0] += 6
        if timed.batches == 4:
            break
    assert (timed.waiting, timed.working, timed.share) == (8, 24, pytest.approx(0.25))
    assert str(timed) == "Waited for data 25% of the time: 8.00 s of 32.00 s, over 4 batches."


def test_passes_a_stock_loader_through():
    timed = profile(DataLoader(range(5), batch_size=2))
    assert [batch.tolist() for _ in range(2) for batch in timed] == [[0, 1], [2, 3], [4]] * 2
    assert (len(timed), timed.batches) == (3, 6)
