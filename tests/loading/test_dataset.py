import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from shrinkpack import GenerationGoneError, Loader, PackDataset, PackError, UsageError
from shrinkpack.store.generation import Generation
from tests.loading.handmade import joined, labelled, write_pack


def test_samples_come_as_stored(pack, arrays):
    data = PackDataset(pack)
    assert len(data) == len(list(data)) == 50
    for row in (0, 15, 16, 33, 49, -1, np.int64(7), torch.tensor(20)):
        image, label = data[row]
        assert image.dtype == torch.uint8
        assert np.array_equal(image, arrays["image"][row])
        assert (type(label), label) == (int, arrays["label"][row])
    with pytest.raises(IndexError, match="no row -51"):
        data[-51]


def test_describes_itself(tmp_path, arrays, pack):
    groups = [f"p{row // 5}" for row in range(50)]
    data = PackDataset(write_pack(tmp_path / "grouped", arrays, groups=groups))
    assert (data.classes, data.class_to_idx) == (["a", "b", "c"], {"a": 0, "b": 1, "c": 2})
    assert data.targets.tolist() == arrays["label"].tolist()
    assert (data.ids, data.groups) == ([f"{row}.png" for row in range(50)], groups)
    assert data.mean == pytest.approx(arrays["image"].mean((0, 2, 3)) / 255)
    assert PackDataset(pack).groups is None


def test_what_is_handed_out_can_be_edited(tmp_path, arrays):
    data = PackDataset(write_pack(tmp_path, arrays, shards=1))
    for tensor in (data[0][0], *data.tensors(), data.targets):
        tensor.fill_(9)
    assert np.array_equal(data[0][0], arrays["image"][0])
    assert all(np.array_equal(a, b) for a, b in zip(data.tensors(), arrays.values(), strict=True))


def test_transforms(pack, arrays):
    image, label = PackDataset(pack, transform=torch.sum, target_transform=str)[4]
    assert (image, label) == (arrays["image"][4].sum(), "1")


def test_masks_pairs_and_no_label(tmp_path, arrays):
    fields = {"image": arrays["image"], "mask": arrays["image"][:, 0] % 5, "depth": arrays["image"][:, :1] / 7}
    data = PackDataset(write_pack(tmp_path, fields))
    assert [part.dtype for part in data[3]] == [torch.uint8, torch.int64, torch.float64]
    assert [part.dtype for part in data.tensors()] == [torch.uint8, torch.int64, torch.float64]
    assert all(np.array_equal(part, array[30]) for part, array in zip(data[30], fields.values(), strict=True))
    assert not hasattr(data, "targets")


def test_pickles_without_its_data(tmp_path):
    arrays = labelled(4000)
    data = PackDataset(write_pack(tmp_path, arrays))
    assert len(data.ids) == len(data.targets)
    pickled = pickle.dumps(data)
    assert len(pickled) < 5000
    write_pack(tmp_path, labelled(seed=1))
    assert np.array_equal(pickle.loads(pickled)[3999][0], arrays["image"][3999])
    write_pack(tmp_path, labelled(seed=2), keep=1)
    with pytest.raises(GenerationGoneError, match="generation 1 is gone"):
        pickle.loads(pickled)[0]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_in_a_stock_dataloader(pack, arrays, method):
    if method not in torch.multiprocessing.get_all_start_methods():
        pytest.skip(f"no {method} here")
    images, labels = joined(DataLoader(PackDataset(pack), 8, num_workers=1, multiprocessing_context=method))
    assert np.array_equal(images, arrays["image"])
    assert np.array_equal(labels, arrays["label"])


def test_outlives_pruning(pack, arrays):
    data = PackDataset(pack)
    write_pack(pack, labelled(20, seed=1), keep=1)
    assert np.array_equal(data[49][0], arrays["image"][49])
    assert (data.generation, data.ids[49]) == (1, "49.png")


def test_opening_during_a_publish(pack, monkeypatch):
    files = Generation.found_files

    def overtaken(self, blobs, **options):
        paths = files(self, blobs, **options)
        if self.number < 3:
            write_pack(pack, labelled(20, seed=self.number), keep=1)
        return paths

    monkeypatch.setattr(Generation, "found_files", overtaken)
    with pytest.raises(GenerationGoneError):
        PackDataset(pack, generation=1)
    assert PackDataset(pack).generation == 3


def _flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize("reader", [PackDataset, Loader])
@pytest.mark.parametrize(
    ("harm", "verify", "cause"),
    [
        (lambda path: path.unlink(), False, "missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), False, "should have"),
        (lambda path: path.write_bytes(bytes(path.stat().st_size)), False, "cannot be mapped"),
        (lambda path: _flip(path, 2000), True, "checksum"),
    ],
)
def test_damage_is_noticed_on_opening(pack, reader, harm, verify, cause):
    shard = next(pack.glob("shards/*.pt"))
    harm(shard)
    with pytest.raises(PackError, match=f"{shard.name}.*{cause}.*--repair"):
        reader(pack, verify=verify)


def test_a_shard_must_fit_its_manifest(pack):
    manifest = json.loads((pack / "manifest.json").read_text())
    manifest["splits"]["train"]["fields"][0]["shape"] = [3, 9, 9]
    del manifest["checksum"]
    (pack / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(PackError, match=r"what the manifest says.*3, ?9, ?9"):
        PackDataset(pack)


def test_unknown_split_and_missing_pack(pack, tmp_path):
    with pytest.raises(UsageError, match="Did you mean 'train'"):
        PackDataset(pack, "trian")
    with pytest.raises(PackError, match="no pack here"):
        Loader(tmp_path / "nothing")


def test_training_imports_nothing_of_packing(pack):
    code = (
        "import sys, shrinkpack, shrinkpack.augment, torch\n"
        "shrinkpack.augment.as_compose('RandomCrop(2)')(torch.zeros(1, 1, 4, 4))\n"
        "augment = 'RandomCrop(4), RandomHorizontalFlip(), ColorJitter(0.3)'\n"
        "list(shrinkpack.Loader(sys.argv[1], batch_size=8, augment=augment))\n"
        "print(*{'PIL', 'typer', 'torchvision', 'fsspec', 'rich', 'shrinkpack.packing'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, pack], text=True).strip() == ""
