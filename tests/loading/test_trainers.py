"""The real Accelerate on three gloo ranks, and the real Fabric."""

import json
from itertools import islice
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

from shrinkpack import Loader, ShrinkpackWarning, UsageError
from tests.loading.handmade import AUGMENT, labelled, same, write_pack
from tests.loading.scripts import forking_torchrun, launch


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accelerate")
    write_pack(folder / "pack", labelled(40))
    launch([*forking_torchrun(folder, 3), Path(__file__).with_name("accelerate_process.py"), folder], folder)
    return json.loads((folder / "seen.json").read_text())


def test_accelerate(seen):
    for shuffle in (False, True, "shards"):
        assert sorted(seen[f"gathered {shuffle}"]) == list(range(40))
    assert seen["synced"] == [False, False, True, True]  # the last batch of an epoch always steps
    assert "split_batches=True" in seen["refusal"] and seen["rates"] == pytest.approx([1, 0.75, 0.5, 0.25])
    assert seen["unprepared"] == [4, 0]
    assert seen["adapter"] == seen["gathered True"]
    assert ["Leave pad_ranks out" in message for message in seen["uneven"]] == [True, True]


def test_tensor_parallel_ranks_get_the_same_batches(seen):
    assert seen["parallel"] == [seen["parallel"][0]] * 6 and sorted(seen["parallel"][0]) == list(range(40))


@pytest.fixture
def make(tmp_path):
    path = write_pack(tmp_path / "pack", labelled(20))
    return lambda **options: Loader(
        path, **{"batch_size": 4, "shuffle": True, "augment": AUGMENT, "seed": 0, **options}
    )


@pytest.mark.parametrize("adapt", [lambda loader: loader, Loader.as_dataloader])
def test_accelerates_state_goes_on_with_the_next_epoch(adapt, make, tmp_path):
    first = Accelerator(cpu=True)
    loader = first.prepare(adapt(make()))
    list(loader)
    first.save_state(tmp_path / "state")
    second, other = Accelerator(cpu=True), Accelerator(cpu=True)
    again = second.prepare(adapt(make()))
    second.load_state(tmp_path / "state")
    assert same(again, loader)
    other.prepare(adapt(larger := make(batch_size=5)))
    with pytest.warns(ShrinkpackWarning, match="Starting epoch 1 anew"):
        other.load_state(tmp_path / "state")
    assert larger.epoch == 1


def test_skipping_batches_goes_on_where_a_run_stopped(make, tmp_path):
    reference, accelerator = make(), Accelerator(cpu=True)
    epochs = [list(reference) for _ in range(3)]
    loader = accelerator.prepare_data_loader(make().as_dataloader())
    assert isinstance(loader, DataLoader) and (len(loader), len(loader.dataset)) == (5, 20)
    loader.set_epoch(1)
    list(islice(loader, 2))
    accelerator.save_state(tmp_path / "state")
    accelerator.load_state(tmp_path / "state")
    assert same(accelerator.skip_first_batches(loader, 2), epochs[1][2:]) and same(loader, epochs[2])
    for rebuild in (accelerator.skip_first_batches, accelerator.prepare_data_loader):
        with pytest.raises(UsageError, match=r"as_dataloader\(\)"):
            list(rebuild(make()))


def test_lightning_overfits_and_predicts_with_the_adapter(make):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.rows = torch.nn.Parameter(torch.zeros(())), []

        def training_step(self, batch):
            self.rows += batch[0].tolist()
            return self.weight

        def predict_step(self, batch):
            return batch[0]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def trainer():
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        return lightning.Trainer(accelerator="cpu", max_epochs=2, overfit_batches=2, **quiet)

    trainer().fit(model := Model(), make(fields=["index"]).as_dataloader())
    assert model.rows == list(range(8)) * 2
    predicted = trainer().predict(model, make(fields=["index"], shuffle=False).as_dataloader())
    assert torch.cat(predicted).tolist() == list(range(20))
    with pytest.raises(UsageError, match=r"as_dataloader\(\)"):
        trainer().fit(model, make())


def test_fabric_is_told_the_line_to_use(tmp_path):
    from lightning import Fabric

    with pytest.raises(UsageError, match=r"device=fabric\.device"):
        Fabric(accelerator="cpu").setup_dataloaders(Loader(write_pack(tmp_path, labelled())))
    adapted = Fabric(accelerator="cpu").setup_dataloaders(Loader(tmp_path, shuffle=True, seed=0).as_dataloader())
    plain = Loader(tmp_path, shuffle=True, seed=0)
    assert same(adapted, plain) and same(adapted, plain)


def test_the_epoch_may_be_named_after_skipping_as_hugging_faces_trainer_does(make):
    reference, accelerator = make(), Accelerator(cpu=True)
    reference.set_epoch(3)
    resumed = accelerator.skip_first_batches(accelerator.prepare(make().as_dataloader()), 2)
    resumed.batch_sampler.batch_sampler.set_epoch(3)
    assert same(resumed, list(reference)[2:])
