"""The real Accelerate on three gloo ranks, and the real Fabric."""

import json
from pathlib import Path

import pytest

from shrinkpack import Loader, UsageError
from tests.loading.handmade import labelled, write_pack
from tests.loading.test_training_examples import launch, torchrun


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accelerate")
    write_pack(folder / "pack", labelled(40))
    launch([*torchrun(folder, 3), Path(__file__).with_name("accelerate_process.py"), folder], folder)
    return json.loads((folder / "seen.json").read_text())


def test_accelerate(seen):
    for shuffle in (False, True, "shards"):
        assert sorted(seen[f"gathered {shuffle}"]) == list(range(40))
    assert seen["synced"] == [False, False, True, True]  # the last batch of an epoch always steps
    assert "split_batches=True" in seen["refusal"] and seen["rates"] == pytest.approx([1, 0.75, 0.5, 0.25])
    assert seen["unprepared"] == [4, 0]


def test_fabric_is_told_the_line_to_use(tmp_path):
    from lightning import Fabric

    with pytest.raises(UsageError, match=r"device=fabric\.device"):
        Fabric(accelerator="cpu").setup_dataloaders(Loader(write_pack(tmp_path, labelled())))
