import pytest

from shrinkpack import Loader, UsageError, combine
from tests.loading.handmade import labelled, same, write_pack


@pytest.fixture
def make(pack, tmp_path):
    short = write_pack(tmp_path / "short", labelled(15))
    options = {"batch_size": 5, "shuffle": True, "seed": 0, "fields": "index"}
    return lambda: combine(real=Loader(pack, **options), fake=Loader(short, **options))


def flat(batches):
    return [(*batch["real"], *batch["fake"]) for batch in batches]


def test_the_shorter_is_cycled_with_a_new_shuffle_each_round(make):
    both = make()
    rounds = []
    for _ in range(2):
        batches = list(both)
        assert len(batches) == len(both) == 10
        real, fake = ([row for batch in batches for row in batch[name][0].tolist()] for name in ("real", "fake"))
        assert sorted(real) == list(range(50))
        rounds += [tuple(fake[start : start + 15]) for start in (0, 15, 30)]
    assert all(sorted(rows) == list(range(15)) for rows in rounds)
    assert len(set(rounds)) == 6


def test_resumes_from_any_batch_and_takes_an_epoch(make):
    both, resumed = make(), make()
    states, batches = [both.state_dict()], []
    for _ in range(3):
        for batch in both:
            batches.append(batch)
            states.append(both.state_dict())
    for done in range(14):
        resumed.load_state_dict(states[done])
        assert same(flat([*resumed, *resumed]), flat(batches[done : (done // 10 + 2) * 10]))
    resumed.set_epoch(2)
    assert same(flat(resumed), flat(batches[20:]))


def test_followers_move_before_the_length_is_taken(pack):
    both = combine(a=Loader(pack, batch_size=10, follow=True), b=Loader(pack, batch_size=25))
    write_pack(pack, labelled(80))
    assert sum(1 for _ in both) == 8


def test_refusals(make, pack):
    loader = Loader(pack)
    with pytest.raises(UsageError, match="by name"):
        combine()
    with pytest.raises(UsageError, match="b is a list"):
        combine(a=loader, b=[1])
    with pytest.raises(UsageError, match="twice"):
        combine(a=loader, b=loader)
    with pytest.raises(UsageError, match="'b' has no batch"):
        next(iter(combine(a=loader, b=Loader(pack, batch_size=99, drop_last=True))))
    with pytest.raises(UsageError, match=r"\['fake', 'real'\] in the state and \['a'\] here"):
        combine(a=loader).load_state_dict(make().state_dict())
