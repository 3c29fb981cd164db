from shrinkpack.workers.executor import chunked


def chunks(count, block, weight=1, workers=2):
    return list(chunked(range(count), count, workers, lambda _: weight, lambda a, b: a // block == b // block))


def test_a_block_goes_to_one_worker_until_few_are_left():
    found = chunks(4000, 100)
    assert [item for chunk in found for item in chunk] == list(range(4000))
    assert all(chunk[0] % 100 == 0 for chunk in found if chunk[0] < 3800)
    assert len(found[-1]) == 1


def test_one_huge_block_is_still_shared_and_bounded():
    assert max(map(len, chunks(1000, 1000, workers=4))) == 250
    assert max(map(len, chunks(1000, 1000, weight=1 << 20))) == 64
