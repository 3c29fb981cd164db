"""Assigning to a Loader's arguments between passes."""

import warnings

import pytest
import torch

from shrinkpack import Loader, UsageError
from tests.loading.handmade import labelled, same, write_pack


@pytest.fixture
def make(tmp_path):
    path = write_pack(tmp_path, labelled(30))
    return lambda **options: Loader(path, **{"batch_size": 4, "seed": 0, "device": "cpu", **options})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("weights", torch.arange(30)),
        ("weights", "balanced"),
        ("indices", [9, 3, 20]),
        ("shuffle", True),
        ("batch_size", 3),
        ("drop_last", True),
        ("normalize", True),
        ("dtype", torch.float16),
    ],
)
def test_an_assigned_argument_takes_effect_at_the_next_pass(name, value, make):
    loader, reference, before = (
        make(indices=range(10)),
        make(**{"indices": range(10), name: value}),
        make(indices=range(10)),
    )
    begun = iter(loader)
    first = next(begun)
    setattr(loader, name, value)
    assert same([first, *begun], before)
    reference.set_epoch(1)
    assert same(loader, reference) and len(loader) == len(reference)


def test_a_wrong_value_is_refused_and_changes_nothing(make):
    loader = make()
    with pytest.raises(UsageError, match="indices holds 99"):
        loader.indices = [99]
    assert loader.indices is None and same(loader, make())


@pytest.mark.parametrize(
    ("name", "first", "later"), [("augment", "Resize(4)", "Resize(6)"), ("indices", [1], range(20))]
)
def test_a_state_with_an_assigned_argument_wants_it_assigned_again(name, first, later, make):
    loader = make(**{name: first})
    setattr(loader, name, later)
    rest = iter(loader)
    next(rest), next(rest)
    state = loader.state_dict()
    forgetful, careful = make(**{name: first}), make(**{name: first})
    forgetful.load_state_dict(state)
    with pytest.raises(UsageError, match=f"saved with {name}="):
        list(forgetful)
    careful.load_state_dict(state)
    setattr(careful, name, later)
    with warnings.catch_warnings(action="error"):
        assert same(careful, rest)
