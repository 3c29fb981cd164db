"""These tests run the real Accelerate on three gloo ranks, and the real Lightning, Fabric and Trainer."""

import json
import re
from itertools import islice
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from PIL import Image
from torch.utils.data import DataLoader, RandomSampler, Subset

from shrinkpack import Loader, ShrinkpackWarning, UsageError
from tests.loading.handmade import AUGMENT, labelled, same, write_pack
from tests.loading.scripts import forking_torchrun, launch
from tests.support import ROOT
from tests.support import pack as make_pack


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accelerate")
    write_pack(folder / "pack", labelled(40))
    (folder / "raw").mkdir()
    for number in range(17):
        Image.new("RGB", (16, 8) if number < 10 else (8, 16), (number, 0, 0)).save(folder / f"raw/{number}.jpg")
    make_pack(folder / "raw", folder / "photos", encode="jpeg")
    launch([*forking_torchrun(folder, 3), Path(__file__).with_name("accelerate_process.py"), folder], folder)
    return json.loads((folder / "seen.json").read_text())


def test_accelerate(seen):
    for shuffle in (False, True, "shards"):
        assert sorted(seen[f"gathered {shuffle}"]) == list(range(40))
    assert seen["synced"] == [False, False, True, True]  # the last batch of an epoch always steps
    assert seen["rates"] == pytest.approx([1, 0.75, 0.5, 0.25])


def test_gather_for_metrics_gives_each_sample_of_any_sampler_once(seen):
    assert seen["samplers"] == [list(range(count)) for count in (2, 12, 16, 18, 23, 40)]
    assert seen["batch_sampler"] == list(range(18)) and seen["irregular"] == list(range(8))
    assert sorted(seen["buckets"]) == list(range(17))


def test_what_accelerate_would_gather_wrongly_is_refused(seen):
    bare, uneven = seen["refusals"]
    assert "as_dataloader()" in bare and "Leave pad_ranks out" in uneven
    assert seen["on its own"] == 4


def test_tensor_parallel_ranks_get_the_same_batches(seen):
    assert seen["parallel"] == [seen["parallel"][0]] * 3 and sorted(seen["parallel"][0]) == list(range(40))


@pytest.fixture
def make(tmp_path):
    path = write_pack(tmp_path / "pack", labelled(20))
    return lambda **options: Loader(
        path, **{"batch_size": 4, "shuffle": True, "augment": AUGMENT, "seed": 0, **options}
    )


@pytest.fixture(autouse=True)
def no_accelerator_is_left():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.filterwarnings("error::shrinkpack.ShrinkpackWarning")
def test_a_bare_loader_beside_an_accelerator_says_what_is_lost(make):
    expected = list(make())
    accelerator = Accelerator(cpu=True)
    with pytest.warns(ShrinkpackWarning, match=r"save_state would lose its position.*as_dataloader\(\)"):
        assert same(accelerator.prepare(make()), expected)
    assert same(make(rank=0, world_size=1), expected)


def test_accelerates_state_should_continue_with_the_next_epoch(make, tmp_path):
    first = Accelerator(cpu=True)
    loader = first.prepare(make().as_dataloader())
    list(loader)
    first.save_state(tmp_path / "state")
    second, other = Accelerator(cpu=True), Accelerator(cpu=True)
    again = second.prepare(make().as_dataloader())
    second.load_state(tmp_path / "state")
    assert same(again, loader)
    other.prepare((larger := make(batch_size=5)).as_dataloader())
    with pytest.warns(ShrinkpackWarning, match="Starting epoch 1 anew"):
        other.load_state(tmp_path / "state")
    assert larger.epoch == 1


def test_skipping_batches_should_continue_where_a_run_stopped(make, tmp_path):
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

    def trainer(**options):
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        return lightning.Trainer(accelerator="cpu", max_epochs=2, overfit_batches=2, **quiet, **options)

    trainer().fit(model := Model(), make(fields=["index"]).as_dataloader())
    assert model.rows == list(range(8)) * 2
    own_generator = RandomSampler(range(20), generator=torch.Generator())
    for options in ({"sampler": own_generator}, {"weights": "balanced"}):
        trainer().fit(model := Model(), make(fields=["index"], shuffle=False, **options).as_dataloader())
        assert model.rows == model.rows[:8] * 2

    class Writer(lightning.pytorch.callbacks.BasePredictionWriter):
        def write_on_epoch_end(self, trainer, model, predictions, batch_indices):
            self.indices = batch_indices[0]

    writer = Writer("epoch")
    predicted = trainer(callbacks=writer).predict(model, make(fields=["index"], shuffle=False).as_dataloader())
    assert torch.cat(predicted).tolist() == list(range(20))
    assert writer.indices == [rows.tolist() for rows in predicted]
    part = Loader(Subset(make().dataset, [9, 3, 7]), 2, fields=["index"])
    assert torch.cat(trainer(callbacks=writer).predict(model, part.as_dataloader())).tolist() == [9, 3, 7]
    assert writer.indices == [[0, 1], [2]]


@pytest.mark.parametrize("done", [0, 10, 12])
@pytest.mark.parametrize("loads_first", [True, False])
def test_fabric_counts_the_epochs_from_a_loaded_state(make, done, loads_first):
    from lightning import Fabric

    reference, loader = make(), make()
    batches = (batch for _ in range(4) for batch in reference)
    list(islice(batches, done))
    if loads_first:
        loader.load_state_dict(reference.state_dict())
    adapted = Fabric(accelerator="cpu").setup_dataloaders(loader.as_dataloader())
    if not loads_first:
        loader.load_state_dict(reference.state_dict())
    assert same([*adapted, *adapted], islice(batches, 10 - done % 5))


def test_the_epoch_may_be_named_after_skipping_as_hugging_faces_trainer_does(make):
    reference, accelerator = make(), Accelerator(cpu=True)
    reference.set_epoch(3)
    resumed = accelerator.skip_first_batches(accelerator.prepare(make().as_dataloader()), 2)
    resumed.batch_sampler.batch_sampler.set_epoch(3)
    assert same(resumed, list(reference)[2:])


def test_the_manuals_recipe_trains_scores_and_resumes_a_vit(tmp_path):
    from transformers import Trainer, TrainingArguments, ViTConfig, ViTForImageClassification

    recipe = {"Trainer": Trainer}
    exec(re.search(r"(?ms)^class LoaderTrainer.*?^\n\n", (ROOT / "docs/trainers.md").read_text())[0], recipe)
    arrays = labelled(22)
    path = write_pack(tmp_path / "pack", arrays, splits=("train", "val"))

    def trainer():
        torch.manual_seed(0)
        sizes = {"image_size": 8, "patch_size": 4, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        model = ViTForImageClassification(ViTConfig(num_hidden_layers=1, num_labels=3, **sizes))
        settings = {"num_train_epochs": 2, "save_steps": 4, "learning_rate": 0.01, "report_to": "none"}
        arguments = TrainingArguments(tmp_path / "run", use_cpu=True, disable_tqdm=True, **settings)
        train = Loader(path, "train", 8, shuffle=True, seed=0, augment=AUGMENT, targets="transformers")
        val = Loader(path, "val", 8, targets="transformers")
        return recipe["LoaderTrainer"](model, arguments, train_dataset=train, eval_dataset=val)

    whole, resumed = trainer(), trainer()
    before = whole.evaluate()["eval_loss"]
    seen = {whole: [], resumed: []}
    for each, batches in seen.items():
        patches = each.model.get_input_embeddings()
        patches.register_forward_pre_hook(lambda _, inputs, batches=batches: batches.append(inputs))
    whole.train()
    resumed.train(resume_from_checkpoint=str(tmp_path / "run/checkpoint-4"))
    assert len(seen[whole]) == 6 and same(seen[resumed], seen[whole][4:])
    with torch.no_grad():
        expected = whole.model.eval()(torch.from_numpy(arrays["image"]) / 255, labels=torch.from_numpy(arrays["label"]))
    predicted = whole.predict(whole.eval_dataset)
    torch.testing.assert_close(torch.from_numpy(predicted.predictions), expected.logits)
    assert whole.evaluate()["eval_loss"] == pytest.approx(expected.loss.item()) != before
