import numpy as np
import pytest
import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms.v2 import functional as F

import shrinkpack
from shrinkpack import DataError, UsageError
from tests.support import classed, column, expected, manifest_of, pack, read, shards_of

pytestmark = pytest.mark.usefixtures("inline", "small_shards")


def values(shape, dtype="float32"):
    return (np.random.default_rng(0).normal(50, 30, shape)).clip(0).astype(dtype)


def stored(out, name="image"):
    samples = read(out)
    assert list(samples) == [str(i) for i in range(len(samples))]
    return np.stack([sample[name] for sample in samples.values()])


def save(path, array):
    np.save(path, array)
    return path


WRITERS = {
    "x.npy": np.save,
    "fortran.npy": lambda path, a: np.save(path, np.asfortranarray(a)),
    "big-endian.npy": lambda path, a: np.save(path, a.astype(a.dtype.newbyteorder(">"))),
    "x.npz": np.savez,
    "compressed.npz": np.savez_compressed,
    "x.pt": lambda path, a: torch.save(torch.from_numpy(a), path),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int64", "float16", "float32", "float64", "bool"])
def test_values_dtype_and_order_come_back_exactly(out, tmp_path, name, dtype):
    array = values((10, 1, 6, 7), dtype)
    WRITERS[name](tmp_path / name, array)
    pack(tmp_path / name, out)
    np.testing.assert_array_equal(stored(out), array, strict=True)
    loaded = torch.cat([batch for (batch,) in shrinkpack.Loader(out, batch_size=3, dtype=None)])
    np.testing.assert_array_equal(loaded.numpy(), array, strict=True)
    assert not pack(tmp_path / name, out).changed


def test_workers_read_a_raw_memory_map(out, tmp_path, monkeypatch):
    monkeypatch.undo()
    array = values((9, 1, 5, 6))
    array[3, 0, 0, :2] = np.nan, np.inf
    array.tofile(tmp_path / "x.dat")
    with pytest.raises(DataError, match=r"has 1,080 bytes, but float32 10x1x5x6 needs 1,200"):
        pack(tmp_path / "x.dat", out, raw="float32:10x1x5x6")
    pack(tmp_path / "x.dat", out, raw="float32:-1x1x5x6", labels=save(tmp_path / "y.npy", np.arange(9) % 3), workers=2)
    np.testing.assert_array_equal(stored(out), array)
    assert stored(out, "label").tolist() == [0, 1, 2] * 3
    assert manifest_of(out)["std"] == pytest.approx([array[np.isfinite(array)].std()])
    assert shrinkpack.verify(out, source=tmp_path / "x.dat").ok


@pytest.mark.parametrize(
    ("shape", "options", "arrange"),
    [
        ((6, 7, 3), {}, lambda a: a.transpose(0, 3, 1, 2)),
        ((3, 6, 7), {}, lambda a: a),
        ((8, 8, 5), {}, lambda a: a.transpose(0, 3, 1, 2)),
        ((6, 7), {}, lambda a: a[:, None]),
        ((6, 7), {"layout": "any"}, lambda a: a),
        ((3, 7, 3), {"layout": "hwc"}, lambda a: a.transpose(0, 3, 1, 2)),
        ((11,), {}, lambda a: a),
        ((), {}, lambda a: a),
        ((2, 3, 4, 5), {}, lambda a: a),
    ],
)
def test_axes_are_detected_or_told(out, shape, options, arrange):
    array = values((5, *shape))
    pack(array, out, **options)
    np.testing.assert_array_equal(stored(out), arrange(array), strict=True)


def test_ambiguous_axes_are_asked_for(out):
    with pytest.raises(UsageError, match="--layout chw or --layout hwc"):
        pack(values((5, 3, 7, 3)), out)


def test_arrays_stack_as_channels_or_on_a_new_axis(out, tmp_path):
    a, b = values((5, 1, 6, 7)), values((5, 1, 6, 7)) + 1
    files = [save(tmp_path / "a.npy", a), save(tmp_path / "b.npy", b)]
    pack(files, out)
    np.testing.assert_array_equal(stored(out), np.concatenate([a, b], 1))
    pack(files, out, stack="axis")
    np.testing.assert_array_equal(stored(out), np.stack([a, b], 1))
    with pytest.raises(DataError, match="cannot be stacked"):
        pack([a, b.astype("float64")], out)


def test_resizing_is_optional_and_antialiased(out):
    array = values((4, 2, 32, 48))
    pack(array, out, size=(8, 12), exact=True)
    np.testing.assert_allclose(stored(out), F.resize(torch.from_numpy(array), [8, 12], antialias=True), atol=1e-3)
    with pytest.raises(UsageError, match="not images"):
        pack(values((4, 9)), out, size=8)


@pytest.mark.parametrize(
    ("labels", "targets"),
    [
        (np.array([5, 0, 7, 7]), np.array([5, 0, 7, 7])),
        (np.array([[1], [2], [2], [1]], np.uint8), np.array([1, 2, 2, 1])),
        (["b", "a", "c", "a"], np.array([1, 0, 2, 0])),
        (torch.tensor([0.1, 2.0, -3.0, 4.0]), np.float32([0.1, 2, -3, 4])),
        (np.eye(4, dtype=np.int64), np.eye(4, dtype=np.float32)),
    ],
)
def test_labels_of_each_kind(out, labels, targets):
    pack(values((4, 6, 7)), out, labels=labels)
    np.testing.assert_array_equal(stored(out, "label"), targets, strict=True)


def test_keys_choose_among_the_arrays_of_a_file(out, tmp_path):
    np.savez(tmp_path / "set.npz", x=values((4, 6, 7)), y=np.arange(4))
    with pytest.raises(UsageError, match="it holds x, y"):
        pack(tmp_path / "set.npz", out)
    pack(f"{tmp_path}/set.npz:x", out, labels=f"{tmp_path}/set.npz:y")
    assert stored(out, "label").tolist() == [0, 1, 2, 3]
    assert not pack(f"{tmp_path}/set.npz:x", out).changed


def test_a_table_labels_rows_in_order(out, tmp_path):
    (tmp_path / "y.csv").write_text("label,patient\nb,1\na,1\nb,2\n")
    pack(values((3, 6, 7)), out, labels=tmp_path / "y.csv", group_by="patient")
    assert list(column(out, "class").values()) == ["b", "a", "b"] and list(column(out, "group").values()) == [
        "1",
        "1",
        "2",
    ]


def test_unsound_arrays_are_refused(out, tmp_path):
    with pytest.raises(DataError, match="has 3 rows, but the source has 4"):
        pack(values((4, 6, 7)), out, labels=[0, 1, 2])
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    with pytest.raises(DataError, match="pickled"):
        pack(tmp_path / "objects.npy", out)
    (tmp_path / "cut.npy").write_bytes(save(tmp_path / "x.npy", values((4, 6, 7))).read_bytes()[:-8])
    with pytest.raises(DataError, match=r"has 792 bytes, but .* needs 800"):
        pack(tmp_path / "cut.npy", out)


def test_two_aligned_tensors_come_in_the_sources_order(out, tmp_path):
    a, b = values((11, 3, 6, 6)), values((11, 3, 6, 6)) * 2
    pack(save(tmp_path / "a.npy", a), out, pair=f"other={save(tmp_path / 'b.npy', b)}")
    for placement in ("device", "host", "disk"):
        first, second = map(torch.cat, zip(*shrinkpack.Loader(out, batch_size=4, placement=placement), strict=True))
        assert torch.equal(first, torch.from_numpy(a)) and torch.equal(second, torch.from_numpy(b))
    save(tmp_path / "b.npy", a)
    assert pack(tmp_path / "a.npy", out).changed
    np.testing.assert_array_equal(stored(out, "other"), a)


def test_an_array_in_memory_is_never_taken_for_unchanged(out):
    array = values((5, 6, 7))
    pack(array, out)
    array[2] = 0
    pack(array, out)
    np.testing.assert_array_equal(stored(out)[:, 0], array)


def test_any_map_style_dataset(src, out, tmp_path):
    folder = ImageFolder(classed(src, 3, ("b", "a"), mode="RGB"))
    assert pack(folder, out, size=8, exact=True).classes == folder.classes
    np.testing.assert_array_equal(stored(out), [expected(path, 8, "RGB") for path, _ in folder.samples])
    assert stored(out, "label").tolist() == folder.targets

    images, masks = torch.rand(5, 3, 6, 7), torch.randint(0, 9, (5, 6, 7))
    pack(torch.utils.data.TensorDataset(images, masks), tmp_path / "masked")
    np.testing.assert_array_equal(stored(tmp_path / "masked"), images.numpy(), strict=True)
    np.testing.assert_array_equal(stored(tmp_path / "masked", "mask"), masks.numpy())


def test_a_pack_is_a_source(src, out, tmp_path):
    pack(classed(src, 10), out, split="val=0.3", augment="RandomHorizontalFlip()")
    pack(out, tmp_path / "small", size=8, exact=True, split="test=0.3")
    pack(src, tmp_path / "direct", size=8, exact=True, split="val=0.3")
    pack(tmp_path / "direct", tmp_path / "redone", split="test=0.3")
    assert shards_of(tmp_path / "small") == shards_of(tmp_path / "redone")
    for id, sample in read(tmp_path / "small").items():
        np.testing.assert_array_equal(sample["image"], expected(src / id, 8))
        assert sample["class"] == id[:3] and (sample["split"] == "val") == (read(out)[id]["split"] == "val")
    assert not pack(out, tmp_path / "small").changed


def test_a_list_of_single_images_is_not_taken_for_arrays_to_stack(out):
    with pytest.raises(UsageError, match="single images"):
        pack([values((6, 8, 3))] * 4, out)
