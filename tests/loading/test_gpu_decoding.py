"""A Loader that decodes on the GPU against one that decodes on the CPU, which test_encoded.py holds to Pillow."""

import pickle
import shutil
import warnings

import numpy as np
import pytest
import torch

import shrinkpack
from shrinkpack import Loader, PackError, ShrinkpackWarning, UsageError
from shrinkpack.augment.batch_spec import FieldSpec
from shrinkpack.augment.crops import ResizedCrop
from shrinkpack.encoded import EncodedRows
from shrinkpack.kernels.cuda import launching
from shrinkpack.loading.backends import choosing
from shrinkpack.loading.decode import gpu
from shrinkpack.loading.rows import photos as photo_rows
from shrinkpack.loading.rows import placement
from tests.kernels.photo_files import random_jpeg
from tests.loading.handmade import PLACEMENTS, same
from tests.support import PHOTO_SIZES, manifest_of, pack, photos, read

TRAIN = "RandomResizedCrop(24), RandomHorizontalFlip()"
PROGRESSIVE = 3  # of the 30 originals


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cpu":
        request.getfixturevalue("cuda_on_cpu")
    return request.param


def packed(root, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shrinkpack.packing.sharding.SHARD_ROWS", 8)
        pack(root / "raw", root / "data", encode="jpeg", **options)
    return root / "data"


def packed_originals(root, count):
    """Files of many kinds, as they are."""
    for number in range(count):
        path = root / "raw" / "ab"[number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(random_jpeg(number, PHOTO_SIZES[number % 6], progressive=number < PROGRESSIVE))
    return packed(root)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return packed_originals(tmp_path_factory.mktemp("originals"), 30)


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    root = tmp_path_factory.mktemp("masked")
    photos(root / "raw", masks=root / "masks")
    return packed(root, mask=root / "masks", pair={"gray": root / "masks"}, channels=1)


@pytest.fixture
def decoded_on_the_cpu(monkeypatch):
    rows, file = [], EncodedRows.file
    monkeypatch.setattr(EncodedRows, "file", lambda self, row: rows.append(self.field.encoding) or file(self, row))
    return rows


def loader(data, **options):
    return Loader(data, **{"batch_size": 7, "shuffle": True, "seed": 1, "dtype": None, "augment": TRAIN, **options})


def assert_as_on_the_cpu(data, device, **options):
    with choosing.torch_only():
        expected = list(loader(data, **options | {"device": "cpu", "placement": "disk", "decode": "cpu"}))
    ours = loader(data, device=device, **options)
    torch.testing.assert_close(list(ours), expected, check_device=False)
    return ours


@pytest.mark.parametrize(
    "augment",
    [
        TRAIN,
        "RandomResizedCrop((9, 70), interpolation='bicubic')",
        "RandomResizedCrop(5, (0.5, 1), antialias=False)",
        "Resize(28), CenterCrop(24)",
        "RandomVerticalFlip(), Resize((17, 50), 'nearest-exact')",
        "RandomCrop(30, 25, True, (9, 99, 199))",
        "CenterCrop(41)",
        "Pad(1), Resize(40), Pad(3, 77), RandomResizedCrop(27)",
        "Pad(2), Resize(30, 'nearest'), RandomCrop(26)",
    ],
)
@pytest.mark.parametrize("where", ["device", "disk"])
def test_batches_have_the_cpus_very_levels(originals, device, augment, where):
    ours = assert_as_on_the_cpu(originals, device, augment=augment, placement=where, decode="gpu")
    assert ours.placement == where and "decoded on the GPU" in ours.backend_reason


@pytest.mark.parametrize("where", PLACEMENTS)
def test_only_other_kinds_are_decoded_on_the_cpu(originals, device, where, decoded_on_the_cpu):
    batches = loader(originals, device=device, placement=where, views=2)
    decoded_on_the_cpu.clear()
    assert len(list(batches)) == 5 and decoded_on_the_cpu == ["jpeg"] * PROGRESSIVE


@pytest.mark.parametrize("where", PLACEMENTS)
def test_masks_pairs_views_and_subsets(masked, device, where, monkeypatch):
    views = ["RandomResizedCrop(16)", "RandomCrop(9)", "Resize(20), CenterCrop(20)"]
    options = {"augment": None, "views": views, "indices": [11, 2, 2, 5, 9], "batch_size": 2, "placement": where}
    assert_as_on_the_cpu(masked, device, **options)
    monkeypatch.setattr("shrinkpack.loading.decode.launches._MOST_SCRATCH", 1)
    monkeypatch.setattr(photo_rows, "_SENT_BYTES", 1)
    monkeypatch.setattr("shrinkpack.loading.backends.cuda._BLOCK", 1)
    assert_as_on_the_cpu(masked, device, **options, fields=["gray", "index"])


def test_a_whole_recipe_resumes_and_pickles(originals, device):
    options = {"augment": f"{TRAIN}, ColorJitter(0.3, 0.3), MixUp()", "dtype": torch.float32, "placement": "device"}
    expected = list(assert_as_on_the_cpu(originals, device, **options))
    stopped = loader(originals, device=device, **options)
    stopped.set_epoch(1)
    next(iter(stopped))
    resumed = pickle.loads(pickle.dumps(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert same(resumed, expected[1:])


def test_the_device_holds_only_the_chosen_files_and_keeps_them_for_another_augment(originals, device, monkeypatch):
    held, mark = [], photo_rows.mark_files
    monkeypatch.setattr(photo_rows, "mark_files", lambda *arguments: held.append(mark(*arguments)) or held[-1])
    files = [sample["image"] for sample in read(originals).values()]
    batches = loader(originals, device=device, placement="device", indices=[29, 3, 3, 12])
    list(batches)
    batches.augment = "RandomResizedCrop(8)"
    assert next(iter(batches))[0].shape == (4, 3, 8, 8)
    ((data, notes, _, _),) = held
    assert (
        0 < len(data) - sum(len(files[row]) for row in (3, 12, 29)) < 64 and notes.nbytes < 0.084 * len(data) + 3 * 72
    )


@pytest.fixture
def newly_marked(monkeypatch):
    """The number of files that each launch of `mark` had to walk through."""
    counts, launch = [], launching.CpuModule.launch

    def counting(self, kernel, blocks, shared_bytes, *arguments):
        before = int(arguments[-1].sum()) if kernel == "mark" else 0
        launch(self, kernel, blocks, shared_bytes, *arguments)
        if kernel == "mark":
            counts.append(int(arguments[-1].sum()) - before)

    monkeypatch.setattr(launching.CpuModule, "launch", counting)
    return counts


@pytest.mark.parametrize("where", ["host", "disk"])
def test_a_file_that_is_sent_again_is_not_marked_again(originals, cuda_on_cpu, newly_marked, where):
    with choosing.torch_only():
        on_the_cpu = loader(originals)
        expected = [list(on_the_cpu) for _ in range(2)]
    batches = loader(originals, placement=where, decode="gpu")
    newly_marked.clear()
    assert same(batches, expected[0]) and sum(newly_marked) == 30 - PROGRESSIVE
    assert same(batches, expected[1])
    batches.augment = "RandomResizedCrop(8)"
    assert len(list(batches)) == 5 and sum(newly_marked) == 30 - PROGRESSIVE


def test_kept_marks_stay_within_their_share_of_memory(originals, cuda_on_cpu, newly_marked, monkeypatch):
    monkeypatch.setattr("shrinkpack.loading.rows.marking.free_on_host", lambda: 4 * 3000)
    batches = assert_as_on_the_cpu(originals, "cpu", placement="disk")
    newly_marked.clear()
    list(batches)
    assert 0 < batches._pipeline._kept_notes.nbytes <= 3000 and 0 < sum(newly_marked) < 30 - PROGRESSIVE


def test_a_row_that_is_damaged_after_it_was_marked_gives_the_cpus_error(masked, device, unchecked, tmp_path):
    data = shutil.copytree(masked, tmp_path / "data")
    batches = loader(data, device=device, decode="gpu", placement="disk")
    list(batches)
    id, sample = next(iter(read(data).items()))
    path = data / manifest_of(data)["splits"]["train"]["shards"][0]["path"]
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(sample["image"]) + len(sample["image"]) - 60)
        file.write(bytes(60))
    with pytest.raises(PackError, match=id):
        list(batches)


def test_a_photo_too_large_for_the_gpu_gets_no_scratch_memory():
    field = FieldSpec(False, 255, True, (0,))
    crop = ResizedCrop(np.array([[0, 0, 40_000, 50_000, 8, 8, 0, 0, 8, 8]]), {"image": field}, np.array(["bilinear"]))
    assert gpu.DecodeLaunches(None, [[crop]], "image", 3, torch.device("cpu"))._ends[-1] < 10_000


@pytest.mark.parametrize(("free", "expected"), [(1 << 20, "device"), (100_000, "disk")])
def test_auto_keeps_photos_on_a_gpu_that_has_room(originals, cuda_on_cpu, monkeypatch, free, expected):
    monkeypatch.setattr(placement, "free_on_device", lambda device: free)
    monkeypatch.setattr(placement.Placer, "_open", lambda *_: None)
    pipeline = loader(originals, device="cpu")._pipeline
    placer = pipeline._new_placer()
    placer.device = torch.device("cuda", 0)
    placer.source(0)
    assert placer.choice.placement == expected and "the photos take" in placer.choice.reason


@pytest.mark.parametrize("where", ["device", "disk"])
def test_a_damaged_row_gives_the_cpus_error(masked, device, where, unchecked, tmp_path):
    data = shutil.copytree(masked, tmp_path / "data")
    id, sample = next(iter(read(data).items()))
    path, file = data / manifest_of(data)["splits"]["train"]["shards"][0]["path"], sample["image"]
    path.chmod(0o644)
    path.write_bytes(path.read_bytes().replace(file, file[:-60] + bytes(60)))
    with pytest.raises(PackError, match=id) as on_the_cpu:
        list(loader(data, device="cpu", decode="cpu"))
    with pytest.raises(PackError) as on_the_gpu:
        list(loader(data, device=device, decode="gpu", placement=where))
    assert str(on_the_gpu.value) == str(on_the_cpu.value)


def out_of_memory(*_):
    raise torch.OutOfMemoryError("CUDA out of memory")


@pytest.mark.parametrize("failing", [(gpu, "DecodeLaunches"), (gpu.DecodeLaunches, "run"), (photo_rows, "mark_files")])
def test_without_memory_auto_falls_back_and_gpu_is_refused(originals, device, monkeypatch, failing):
    assert "on the GPU" in loader(originals, device=device, placement="disk").backend_reason
    monkeypatch.setattr(*failing, out_of_memory)
    with pytest.warns(ShrinkpackWarning, match="no memory left") as caught:
        assert_as_on_the_cpu(originals, device, placement="disk")
    assert len(caught) == 1
    with pytest.raises(UsageError, match="ran out of memory"):
        list(loader(originals, device=device, decode="gpu", placement="disk"))


def test_photos_that_do_not_fit_after_all_stay_on_the_disk(originals, cuda_on_cpu, monkeypatch):
    monkeypatch.setattr(placement, "ResidentPhotos", out_of_memory)
    with pytest.raises(UsageError, match="placement='device' ran out of memory"):
        loader(originals, placement="device")
    monkeypatch.setattr(placement.Placer, "_choose", lambda _: placement.PlacementChoice("device", "it seemed to fit"))
    assert assert_as_on_the_cpu(originals, "cpu").placement == "disk"


def test_a_pipeline_that_the_gpu_cannot_cut_is_decoded_on_the_cpu(originals, device):
    options = {"augment": f"RandomRotation(9), {TRAIN}", "placement": "device"}
    with warnings.catch_warnings(action="error"):
        assert "on the CPU" in assert_as_on_the_cpu(originals, device, **options).backend_reason
    with pytest.warns(ShrinkpackWarning, match="Put RandomResizedCrop"):
        assert_as_on_the_cpu(originals, device, **options, decode="gpu")


def test_a_decoder_that_differs_gives_one_warning_and_the_cpus_batches(originals, cuda_on_cpu, monkeypatch, request):
    class Faulty(launching.CpuModule):
        def launch(self, kernel, *arguments):
            super().launch(kernel, *arguments)
            if kernel == "resized_crop":
                arguments[7][0, 0, 0, 0] ^= 4

    monkeypatch.setattr(launching, "CpuModule", Faulty)
    choosing.check_kernels_anew()
    request.addfinalizer(choosing.check_kernels_anew)
    with pytest.warns(ShrinkpackWarning, match="CUDA decoder is not used") as caught:
        reasons = [assert_as_on_the_cpu(originals, "cpu", decode="gpu").backend_reason for _ in range(2)]
    assert len(caught) == 1 and all("decoded on the CPU" in reason for reason in reasons)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decode": "gpu", "device": "cpu"}, "decode='gpu' cannot be used"),
        ({"decode": "cuda"}, "decode must be"),
        ({"decode": "cpu", "placement": "device", "device": "meta"}, "needs the rows on the host"),
    ],
)
def test_refusals(originals, options, message):
    with pytest.raises(UsageError, match=message):
        loader(originals, **options)


def test_verify_tries_both_decoders(tmp_path, device, inline):
    result = shrinkpack.verify(packed_originals(tmp_path, 9), device=device, quiet=True)
    assert result.ok and not any("skipped" in check for check in result.device_checks)
    assert np.mean(["decoded on the GPU" in check["backend_reason"] for check in result.device_checks]) == 0.5
