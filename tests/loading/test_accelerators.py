"""Batches on a GPU, or on the stand-in for one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves

from shrinkpack import Loader, PackDataset, profile
from shrinkpack.loading.backends.choosing import torch_only
from tests.boxes import painted
from tests.loading.handmade import AUGMENT, PLACEMENTS, joined, labelled, same, set_blocks, write_pack
from tests.support import pack as make_pack

cuda = pytest.mark.gpu
mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")


def on_backend(backend, pack, **options):
    loader = Loader(pack, device="cuda", **options)
    with torch_only() if backend == "torch" else nullcontext():
        assert loader.backend == backend, loader.backend_reason
    return loader


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=cuda), pytest.param("mps", marks=mps)])
@pytest.mark.parametrize("augment", [None, AUGMENT, "RandomCrop(32), RandomHorizontalFlip()"])
def test_batches_match_the_cpus(tmp_path, device, augment, small_steps):
    arrays = labelled(50, (3, 130, 130))
    pack = write_pack(tmp_path, {**arrays, "mask": arrays["image"][:, 0] % 5})
    options = {"batch_size": 4, "shuffle": True, "seed": 0, "normalize": True, "augment": augment}
    runs = [list(profile(Loader(pack, device=device, placement=placement, **options))) for placement in PLACEMENTS]
    assert all(same(run, runs[0]) for run in runs[1:])
    for got, expected in zip(joined(runs[0]), joined(Loader(pack, device="cpu", **options)), strict=True):
        assert got.device.type == device
        torch.testing.assert_close(got.cpu(), expected, atol=1e-4, rtol=0)
    assert same([PackDataset(pack).tensors(device)], [PackDataset(pack).tensors()])
    assert Loader(pack).device.type == device


@cuda
@pytest.mark.parametrize("backend", ["cuda", "torch"])
def test_a_resident_step_never_syncs(pack, small_steps, backend):
    loader = on_backend(backend, pack, batch_size=4, shuffle=True, normalize=True, augment=f"{AUGMENT}, MixUp()")
    batches = iter(loader)
    next(batches)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert (loader.placement, len(list(batches))) == ("device", 12)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@cuda
@pytest.mark.parametrize("backend", ["cuda", "torch"])
@pytest.mark.parametrize(
    ("side", "options"),
    [
        (8, {"normalize": True, "dtype": torch.bfloat16, "channels_last": True}),
        (8, {"dtype": None, "weights": "balanced"}),
        (8, {"normalize": True, "augment": AUGMENT}),
        (130, {"augment": "RandomCrop(16), RandomHorizontalFlip()"}),
    ],
)
def test_every_field_arrives_without_a_wait(standin, tmp_path, monkeypatch, backend, side, options):
    monkeypatch.setattr("shrinkpack.loading.drawing.drawer._DRAW", 8)
    set_blocks(monkeypatch, 1)
    arrays = labelled(20, (3, side, side))
    pack = write_pack(tmp_path, {**arrays, "mask": arrays["image"][:, 0], "deep": arrays["image"].astype("uint16")})
    options = {"batch_size": 4, "shuffle": True, "fields": ("image", "mask", "deep", "label", "index"), **options}
    loader = on_backend(backend, pack, **options)
    batches = iter(loader)
    got = [next(batches)]
    with standin.counting() as counts:
        got += batches
    assert loader.placement == "device" and counts.waits == 0
    assert {x.device.type for batch in got for x in batch} == {"cuda"}
    torch.testing.assert_close(got, list(Loader(pack, device="cpu", **options)), check_device=False)


@cuda
@pytest.mark.parametrize(("augment", "most"), [(None, 3), (AUGMENT.replace("(8,", "(32,"), 6)])
def test_torch_takes_few_operations_for_a_batch(standin, tmp_path, augment, most):
    pack = write_pack(tmp_path, labelled(256 * 21, (3, 32, 32)))
    batches = iter(on_backend("torch", pack, batch_size=256, shuffle=True, normalize=True, augment=augment))
    next(batches)
    with standin.counting() as counts:
        assert len(list(batches)) == 20
    assert counts.torch_operations <= most * 20


@cuda
@pytest.mark.parametrize("placement", ["host", "disk"])
def test_copies_do_not_overtake_a_slow_step(tmp_path, placement, monkeypatch):
    set_blocks(monkeypatch, 1)
    monkeypatch.setattr("shrinkpack.loading.rows.paging._READ_BYTES", 1)
    arrays = labelled(400, (3, 64, 64))
    copies = []
    for images, _ in Loader(write_pack(tmp_path, arrays), batch_size=8, dtype=None, device="cuda", placement=placement):
        torch.cuda._sleep(5_000_000)
        copies.append(images.clone())
    assert torch.equal(torch.cat(copies).cpu(), torch.from_numpy(arrays["image"]))


@cuda
def test_the_kernel_runs_on_the_current_stream_of_any_thread(pack):
    options = {"batch_size": 4, "seed": 0, "augment": f"{AUGMENT}, RandAugment()", "device": "cuda"}
    expected = list(Loader(pack, **options))

    def on_a_busy_stream():
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)
            batches = list(Loader(pack, **options))
        stream.synchronize()
        return batches

    assert same(ThreadPoolExecutor(1).submit(on_a_busy_stream).result(), expected)


@cuda
@pytest.mark.parametrize("backend", ["cuda", "torch"])
@pytest.mark.parametrize("placement", ["device", "disk"])
@pytest.mark.parametrize("has_length", [True, False])
def test_each_batch_is_ready_on_the_stream_that_asks_for_it(pack, backend, placement, has_length):
    """Several are made together, and without a length each is made a batch ahead."""

    class Unsized:
        def __iter__(self):
            return iter(range(48))

    options = {"batch_size": 4, "seed": 0, "augment": AUGMENT, "normalize": True, "placement": placement}
    options |= {} if has_length else {"sampler": Unsized()}
    expected = list(on_backend(backend, pack, **options))
    streams = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
    for first in (0, 1):
        batches, got = iter(on_backend(backend, pack, **options)), []
        for number in range(len(expected)):
            with torch.cuda.stream(streams[(first + number) % 3]):
                torch.cuda._sleep(5_000_000)
                got.append([x.clone() for x in next(batches)])
        del batches
        torch.cuda.synchronize()
        assert same(got, expected)


@cuda
@pytest.mark.parametrize("backend", ["cuda", "torch"])
@pytest.mark.parametrize("indices", [None, range(1, 20)])
def test_parameters_are_sent_from_pinned_memory(standin, tmp_path, backend, indices):
    augment = "RandomCrop(16), RandAugment(), ElasticTransform(), ColorJitter(0.3, 0.3), MixUp()"
    options = {"batch_size": 4, "shuffle": True, "indices": indices, "augment": augment, "placement": "device"}
    loader = on_backend(backend, write_pack(tmp_path, labelled(20, (3, 130, 130))), **options)
    list(loader)
    with standin.counting() as counts:
        assert len(list(loader)) == 5
    assert counts.pageable_copies == counts.waits == 0


@cuda
def test_a_batch_may_have_more_than_two_billion_values(tmp_path):
    if torch.cuda.mem_get_info()[0] < 6 << 30:
        pytest.skip("needs 6 GiB on the GPU")
    arrays = labelled(3, (3, 1024, 1024))
    options = {"batch_size": 700, "indices": [0] * 699 + [2], "dtype": None, "augment": "RandomHorizontalFlip(1)"}
    ((images, _),) = Loader(write_pack(tmp_path, arrays), device="cuda", **options)
    assert torch.equal(images[-1].cpu(), torch.from_numpy(arrays["image"][2]).flip(-1))


@pytest.fixture(scope="module")
def annotated(tmp_path_factory):
    """A dense and an encoded pack with boxes and keypoints. One photo is of a kind that only the CPU decodes."""
    root = tmp_path_factory.mktemp("annotated")
    truth = painted.paint(root / "raw", [f"{number}.jpg" for number in range(10)])
    Image.open(root / "raw/3.jpg").copy().save(root / "raw/3.jpg", progressive=True)
    boxes = painted.save(root / "boxes.json", painted.coco(truth, keypoints=True))
    make_pack(root / "raw", root / "encoded", boxes=boxes, encode="jpeg")
    make_pack(root / "raw", root / "dense", boxes=boxes, size=40, fit="pad")
    return root


@cuda
@pytest.mark.parametrize("placement", ["device", "disk"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("dense", {"augment": "Mosaic(48), RandomHorizontalFlip()", "fields": ["image", "boxes", "image_id"]}),
        ("encoded", {"augment": "Mosaic(48)", "as_dict": True}),
        ("encoded", {"augment": "RandomIoUCrop(), Letterbox(32)", "targets": "torchvision"}),
        ("encoded", {"augment": "Mosaic(48), RandomAffine(9, interpolation='bilinear')", "targets": "ultralytics"}),
        ("encoded", {"augment": "RandomZoomOut(), RandomIoUCrop(), RandomHorizontalFlip()", "targets": "torchvision"}),
        ("encoded", {"augment": "RandomShortestSize([24, 32])", "targets": "transformers"}),
        ("dense", {"augment": "RandomZoomOut(), ColorJitter(0.3), Resize((24, 24))", "targets": "transformers"}),
        ("encoded", {"views": ["Letterbox(32)", "RandomResizedCrop(24)"]}),
        ("encoded", {"buckets": [(24, 32), (32, 24)]}),
        ("encoded", {"batch_size": 1}),
    ],
)
def test_boxes_columns_and_changing_shapes_match_the_cpus(annotated, kind, options, placement):
    options = {"batch_size": 4, "shuffle": True, "seed": 0, "placement": placement, **options}
    got = list(Loader(annotated / kind, device="cuda", **options))
    assert {x.device.type for x in tree_leaves(got)} == {"cuda"}
    expected = list(Loader(annotated / kind, device="cpu", **options))
    torch.testing.assert_close(got, expected, check_device=False, rtol=0, atol=1.01 / 255)


@cuda
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_pass_that_is_left_early_does_not_disturb_the_next(annotated, placement, monkeypatch):
    set_blocks(monkeypatch, 1)
    options = {"batch_size": 2, "augment": "CenterCrop(32)", "dtype": None, "placement": placement}
    loader = Loader(annotated / "encoded", device="cuda", **options)
    next(iter(loader))
    assert same(loader, Loader(annotated / "encoded", device="cpu", **options))


@cuda
@pytest.mark.parametrize(("name", "reason"), [("switch", "the kernels are off"), ("ROCm", "no kernel for ROCm")])
def test_torch_and_the_cpus_decoder_serve_where_the_kernels_do_not(annotated, monkeypatch, name, reason):
    options = {"batch_size": 4, "augment": "CenterCrop(32)", "dtype": None, "placement": "disk"}
    if name == "switch":
        monkeypatch.setenv("SHRINKPACK_KERNELS", "0")
    else:
        monkeypatch.setattr(torch.version, "hip", "6.4")
    loader = Loader(annotated / "encoded", device="cuda:0", **options)
    assert loader.backend == "torch" and reason in loader.backend_reason
    assert same(loader, Loader(annotated / "encoded", device="cpu", **options))
