import io
from itertools import islice

import pytest
import torch
from torchvision.transforms import v2

from shrinkpack import Loader, UsageError
from tests.loading.handmade import AUGMENT, PLACEMENTS, labelled, same, write_pack
from tests.support import pack as pack_images
from tests.support import photos

OPTIONS = {"batch_size": 4, "shuffle": True, "seed": 5, "augment": AUGMENT}


def saved(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_resumes_exactly_from_any_batch(pack, placement, small_steps):
    loader = Loader(pack, **OPTIONS)
    states, batches = [saved(loader.state_dict())], []
    for _ in range(3):
        for batch in loader:
            batches.append(batch)
            states.append(saved(loader.state_dict()))
    resumed = Loader(pack, placement=placement, **OPTIONS)
    for done in range(16):
        resumed.load_state_dict(states[done])
        assert resumed.epoch == done // 13
        assert same([*resumed, *resumed], batches[done : (done // 13 + 2) * 13])


def test_a_pass_that_was_left_can_be_saved_and_set_epoch_keeps_the_place(pack):
    loader, resumed = Loader(pack, **OPTIONS), Loader(pack, **OPTIONS)
    whole = list(Loader(pack, **OPTIONS))
    list(islice(loader, 5))
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(0)
    assert same(resumed, whole[5:])
    assert same(loader, resumed)  # both have gone on to epoch 1
    resumed.set_epoch(0)
    assert same(resumed, whole)


def test_a_loader_without_a_seed_takes_the_states(pack):
    loader, resumed = Loader(pack, **OPTIONS), Loader(pack, **{**OPTIONS, "seed": None})
    resumed.load_state_dict(loader.state_dict())
    assert same(resumed, loader)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_size": 5}, "batch_size is 4 in the state and 5 here"),
        ({"seed": 6}, "seed is 5 in the state and 6 here"),
        ({"shuffle": False}, "shuffle is True in the state and False here"),
        ({"augment": None}, "augment is 'RandomCrop.* in the state and None here"),
        ({"rank": 0, "world_size": 2}, "world_size is 1 in the state and 2 here"),
        ({"indices": [1, 2]}, "indices is None in the state and '2 values"),
        ({"weights": "balanced"}, "weights is None"),
    ],
)
def test_other_settings_are_refused_with_both_values(pack, change, message):
    state = Loader(pack, **OPTIONS).state_dict()
    with pytest.raises(UsageError, match=message):
        Loader(pack, **{**OPTIONS, **change}).load_state_dict(state)


def test_other_data_is_refused_and_the_remedy_works(pack):
    loader = Loader(pack, **OPTIONS)
    state = loader.state_dict()
    write_pack(pack, labelled(40))
    with pytest.raises(UsageError, match=r"50 samples.*40 samples.*generation=1"):
        Loader(pack, **OPTIONS).load_state_dict(state)
    resumed = Loader(pack, generation=1, **OPTIONS)
    resumed.load_state_dict(state)
    assert same(resumed, loader)


def test_something_else_is_not_a_state(pack):
    with pytest.raises(UsageError, match="has no 'epoch'"):
        Loader(pack).load_state_dict({"model": 1})


@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_within_and_between_epochs(pack, tmp_path):
    lightning = pytest.importorskip("lightning")

    class Recording(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def train_dataloader(self):
            return Loader(pack, batch_size=13, shuffle=True, seed=0, fields="index")

        def training_step(self, batch):
            self.seen.append(batch)
            return self.weight * 1

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def fit(folder, checkpoint=None, **when):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path / folder, "{step}", save_top_k=-1, **when)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        model = Recording()
        lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=saver, **quiet).fit(model, ckpt_path=checkpoint)
        return model.seen

    whole = fit("steps", every_n_train_steps=2)
    fit("epochs")
    for folder, step in [("steps", 4), ("steps", 6), ("epochs", 4)]:
        assert same(fit("resumed", tmp_path / folder / f"step={step}.ckpt"), whole[step:])


@pytest.mark.parametrize("saved_under_accelerate", [False, True])
def test_an_epoch_of_buckets_ends_in_the_batches_that_it_began_with(tmp_path, inline, saved_under_accelerate):
    """A state of 1.2.0 is like one that is saved without Accelerate."""
    photos(tmp_path / "raw", 23)
    pack_images(tmp_path / "raw", tmp_path / "data", encode="jpeg")

    def opened(under_accelerate):
        buckets = [(12, 8), (8, 8), (8, 12)]
        loader = Loader(tmp_path / "data", batch_size=4, fields=["index"], buckets=buckets, rank=1, world_size=3)
        if under_accelerate:
            loader._use_accelerate(torch.device("cpu"), 1)
        return loader

    def rows(batches):
        return [index.tolist() for (index,) in batches]

    assert rows(opened(True))[1:] != rows(opened(False))[1:]
    first, resumed = opened(saved_under_accelerate), opened(True)
    batches = iter(first)
    next(batches)
    resumed.load_state_dict(saved(first.state_dict()))
    resumed.load_state_dict(saved(resumed.state_dict()))
    assert rows(resumed) == rows(batches)
    assert rows(resumed) == rows(opened(True))


def test_a_released_state_resumes_although_its_pipeline_is_now_translated_otherwise(pack):
    """Version 1.2.0 did not see that this resize is Pillow's, and its states say so."""
    choice = v2.RandomChoice([v2.Resize((4, 4), v2.InterpolationMode.NEAREST), v2.RandomCrop(4)])
    first, resumed = (Loader(pack, **OPTIONS | {"augment": v2.Compose([choice, v2.ToImage()])}) for _ in range(2))
    batches = iter(first)
    next(batches)
    state = first.state_dict()
    state["augment"] = state["augment"].replace("nearest-exact", "nearest")
    with pytest.raises(UsageError, match="comes from another loader"):
        resumed.load_state_dict(state)
    del state["descriptions"]
    resumed.load_state_dict(state)
    assert same(resumed, batches)
