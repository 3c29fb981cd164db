"""Two real processes. rank_process.py runs once, and each test reads a part of what it saw."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.loading.handmade import labelled, write_pack


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    write_pack(folder / "pack", labelled(49))
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.loading.rank_process", folder, str(rank)],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"},
        )
        for rank in range(2)
    ]
    try:
        assert [process.wait(180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
    return {key: [rank.get(key) for rank in ranks] for key in ranks[0]}


def test_ranks_come_from_the_group_and_share_the_first_seed(seen):
    assert seen["ranks"] == [[0, 2, 100, 7, 7], [1, 2, 100, 7, 7]]


def test_training_gives_equal_shares_of_everything(seen):
    for first, second in zip(*seen["epochs"], strict=True):
        assert len(first) == len(second) == 25
        assert set(first + second) == set(range(49))
    assert seen["epochs"][0][0] != seen["epochs"][0][1]


def test_a_loader_made_before_the_group_joins_it(seen):
    assert seen["early"] == [epochs[0] for epochs in seen["epochs"]]


def test_evaluation_visits_each_sample_once(seen):
    assert sorted(seen["exact"][0] + seen["exact"][1]) == list(range(49))
    assert seen["alone"][0] == 49


def test_ranks_with_seeds_of_their_own_still_see_everything(seen):
    assert set(seen["own seeds"][0] + seen["own seeds"][1]) == set(range(49))


def test_ranks_with_indices_of_their_own_are_refused(seen):
    assert all("Rank 1 has other indices" in message for message in seen["own indices"])


def test_a_sampler_is_divided_only_if_it_gives_all_ranks_the_same(seen):
    assert seen["divided"] == [[list(range(rank, 41, 2))] * 2 for rank in range(2)]
    assert sorted(seen["undivided"][0] + seen["undivided"][1]) == list(range(16))


def test_one_ranks_state_resumes_all(seen):
    assert all(resumed == rest and len(rest) == 17 for resumed, rest in seen["resumed"])


def test_ranks_move_together(seen):
    (first, one), (second, other) = seen["followed"]
    assert (one, other, sorted(first + second)) == (3, 3, list(range(20)))


def test_none_moves_until_all_see_the_new_generation(seen):
    for moved, generation, warning in seen["lagging"]:
        assert (moved, generation, "stay where they are" in warning) == (False, 3, True)


def test_one_ranks_failure_is_raised_on_all(seen):
    assert all("the disk is gone" in message for message in seen["failure"])
    assert all("own0" in message and "own1" in message for message in seen["different"])
