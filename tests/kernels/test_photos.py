"""The GPU's JPEG decoder on bare files, against Pillow. tests/loading/test_gpu_decoding.py tries it in a Loader."""

import io
import random
import sys

import pytest
import torch
from PIL import Image

from shrinkpack.kernels.cuda.launching import load_module
from shrinkpack.kernels.cuda.program import THREADS
from shrinkpack.loading.decode.launches import SOURCE
from shrinkpack.loading.decode.self_check import check_decoder
from tests.kernels.fuzz_photos import fuzz
from tests.kernels.photo_files import OnDevice, by_pillow, random_jpeg
from tests.kernels.sanitized import SANITIZERS, SanitizedModule

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's compilers and torch's NVRTC")


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def decoder(request):
    return load_module(SOURCE, torch.device(request.param)), request.param


class WithoutMarking:
    def __init__(self, module):
        self._module = module

    def launch(self, kernel, *arguments):
        if kernel != "mark":
            self._module.launch(kernel, *arguments)


def marked(module, files, device="cpu", kept=None):
    return OnDevice(module, files, [Image.open(io.BytesIO(file)).size[::-1] for file in files], device, kept)


def check_baseline_files(module, seeds, device="cpu"):
    """When they are new, and when they come again in other places with their notes."""
    files, r = [random_jpeg(seed) + b"\xff\x00after the end" * (seed % 3) for seed in seeds], random.Random(0)
    new = marked(module, files, device)
    again = marked(WithoutMarking(module), files[::-1], device, new.notes[::-1])
    assert all(new.is_taken) and all(again.is_taken)
    for number, file in enumerate(files):
        new.assert_pixels(number, by_pillow(file), r)
        again.assert_pixels(len(files) - 1 - number, by_pillow(file), r)


def test_every_baseline_file_gives_pillows_pixels(decoder, monkeypatch):
    monkeypatch.setattr("shrinkpack.loading.rows.marking._MARKED_IN_A_LAUNCH", 150)
    module, device = decoder
    check_baseline_files(module, range(400), device)


def test_notes_serve_only_for_the_very_bytes_that_they_were_made_from(decoder):
    module, device = decoder
    file = random_jpeg(1, (16, 17), mode="RGB", quality=50)
    changed = [file[:at] + bytes([file[at] ^ 1 << at % 8]) + file[at + 1 :] for at in range(len(file))]
    files, kept = [file, *changed], marked(module, [file], device).notes * (len(file) + 1)
    again = OnDevice(WithoutMarking(module), files, [(16, 17)] * len(files), device, kept)
    assert again.is_taken == [True] + [False] * len(changed)


def test_a_large_photo_is_shared_among_blocks(decoder):
    file = random_jpeg(1, (700, 900), mode="RGB", subsampling=2)
    marked(decoder[0], [file], decoder[1]).assert_pixels(0, by_pillow(file), random.Random(0))


def test_other_kinds_are_left_to_the_cpu(decoder):
    module, device = decoder
    kinds = {"progressive": True}, {"mode": "CMYK"}, {"mode": "RGB", "keep_rgb": True, "subsampling": 0}, {}
    files = [random_jpeg(0, (16, 16), **options) for options in kinds]
    assert marked(module, files, device).is_taken == [False, False, False, True]
    assert OnDevice(module, files[-1:], [(16, 15)], device).is_taken == [False]


def test_real_files(decoder, samples):
    paths = [path for path in sorted(samples.rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg")]
    paths = [path for path in paths if "failing" not in path.parts and path.stem != "mozjpeg_testorig12"]
    files = [file for path in paths if (file := path.read_bytes()).startswith(b"\xff\xd8")]
    photos, r = marked(decoder[0], files, decoder[1]), random.Random(0)
    assert sum(photos.is_taken) > 0.8 * len(files) > 100
    for number, file in enumerate(files):
        if photos.is_taken[number]:
            photos.assert_pixels(number, by_pillow(file), r)


def test_a_damaged_file_is_left_to_the_cpu_or_gives_its_pixels(decoder):
    outcomes = fuzz(decoder[0], range(1000), decoder[1])
    assert min(outcomes["taken"], outcomes["left"]) > 200


@pytest.mark.parametrize("sanitizer", SANITIZERS)
def test_the_sanitizers_find_nothing(tmp_path, sanitizer):
    module = SanitizedModule(SOURCE, sanitizer, tmp_path)
    check_baseline_files(module, range(1000, 1040))
    assert fuzz(module, range(1000, 1100))["taken"]
    module.threads, module.blocks_at_once = THREADS, 1
    check_decoder(module, torch.device("cpu"))
    module.close()
