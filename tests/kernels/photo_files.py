"""JPEG files of every kind, and the GPU's decoder on bare files."""

import io
import random

import numpy as np
import torch
from PIL import Image

from shrinkpack.augment.batch_spec import FieldSpec
from shrinkpack.augment.crops import ResizedCrop
from shrinkpack.loading.decode.launches import DecodeLaunches
from shrinkpack.loading.rows.marking import mark_files, note_words, room_for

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
    """Some files, marked. `sizes` are those that a pack would have recorded, and `kept` are earlier notes of each."""

    def __init__(self, module, files, sizes, device="cpu", kept=None):
        lengths = np.array([len(file) for file in files])
        data = torch.frombuffer(bytearray(b"".join(files).ljust(room_for(lengths), b"\xff")), dtype=torch.uint8)
        words = note_words(lengths).tolist()
        notes = torch.cat(kept or [torch.zeros(sum(words), dtype=torch.int64, device=device)])
        self._module, self._device = module, torch.device(device)
        self._photos = mark_files(module, data.to(device), lengths, np.array(sizes, np.int32), 3, notes)
        self.is_taken, self.notes = self._photos.is_taken.tolist(), notes.split(words)

    def pixels(self, number, box):
        size, field = box[2:], FieldSpec(False, 255, True, (0,))
        crop = ResizedCrop(np.array([[*box, *size, 0, 0, *size]]), {"image": field}, np.array(["bilinear"]))
        places = torch.tensor([self._photos.places[number]], device=self._device)
        (out,) = DecodeLaunches(self._module, [[crop]], "image", 3, self._device).run(self._photos, places, 0, 1)
        return out[0].cpu().numpy()

    def assert_pixels(self, number, expected, r):
        """Whole, and cropped."""
        for top, left, height, width in ((0, 0, *expected.shape[1:]), random_box(r, expected.shape[1:])):
            found = self.pixels(number, (top, left, height, width))
            assert np.array_equal(found, expected[:, top : top + height, left : left + width]), number
