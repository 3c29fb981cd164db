"""JPEG files of every kind, and the GPU's decoder on bare files."""

import io
import random

import numpy as np
import torch
from PIL import Image

from shrinkpack.augment.batch_spec import FieldSpec
from shrinkpack.loading.decode.cutting import PhotoCut, ViewJob, decode_and_cut
from shrinkpack.loading.rows.photos import mark_files, room_for

SIDES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 48, 70, 131)


def random_jpeg(seed, size=None, **options):
    """Baseline, unless the options say otherwise: smooth, noisy, or of the harshest contrast."""
    r, rng = random.Random(seed), np.random.default_rng(seed)
    height, width = size or (r.choice(SIDES), r.choice(SIDES))
    noise = rng.integers(0, 256, (height, width, 3), np.uint8)
    smooth = np.asarray(Image.fromarray(noise[:3, :3]).resize((width, height), Image.BICUBIC))
    image = Image.fromarray(r.choice([noise, smooth, smooth, noise // 128 * 255]))
    usual = {"quality": r.choice([3, 50, 90, 100]), "subsampling": r.randrange(3), "optimize": r.random() < 0.5}
    usual |= r.choice([{}, {}, {"restart_marker_blocks": r.randint(1, 7)}, {"restart_marker_rows": 1}])
    usual |= r.choice([{}, {"comment": r.randbytes(r.randrange(9))}])
    file = io.BytesIO()
    image.convert(options.pop("mode", r.choice(["RGB"] * 3 + ["L"]))).save(file, "JPEG", **usual | options)
    return file.getvalue()


def by_pillow(file):
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB")).transpose(2, 0, 1)


def random_box(r, size):
    top, left = (r.randrange(side) for side in size)
    return top, left, r.randint(1, size[0] - top), r.randint(1, size[1] - left)


class OnDevice:
    """Some files, marked. `sizes` are those that a pack would have recorded."""

    def __init__(self, module, files, sizes, device="cpu"):
        lengths = np.array([len(file) for file in files])
        data = torch.frombuffer(bytearray(b"".join(files).ljust(room_for(lengths), b"\xff")), dtype=torch.uint8)
        self._module, self._device = module, device
        self._photos = mark_files(module, data.to(device), lengths, np.array(sizes, np.int32), 3)
        self.is_taken = self._photos.is_taken.tolist()

    def pixels(self, number, box):
        size = box[2:]
        out = torch.empty((1, 3, *size), dtype=torch.uint8, device=self._device)
        cut = PhotoCut(np.array([[*box, *size, 0, 0, *size]]), FieldSpec(False, 255, True, (0,)), "bilinear", True)
        decode_and_cut(self._module, self._photos, np.array([number]), np.array([0]), [ViewJob([cut], out)])
        return out[0].cpu().numpy()

    def assert_pixels(self, number, expected, r):
        """Whole, and cropped."""
        for top, left, height, width in ((0, 0, *expected.shape[1:]), random_box(r, expected.shape[1:])):
            found = self.pixels(number, (top, left, height, width))
            assert np.array_equal(found, expected[:, top : top + height, left : left + width]), number
