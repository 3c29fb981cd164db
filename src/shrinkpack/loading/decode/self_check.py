"""Before the GPU decodes a user's photos, it decodes a few small ones that are compared with the CPU's pixels."""

from collections.abc import Sequence

import numpy as np
import torch

from shrinkpack.augment.batch_spec import FieldSpec
from shrinkpack.augment.cropper import apply_crop
from shrinkpack.augment.crops import ResizedCrop
from shrinkpack.encoded import EncodedField, as_jpeg
from shrinkpack.fields import Field
from shrinkpack.kernels.cuda.launching import Module
from shrinkpack.loading.common.comparing import MismatchError, require_match
from shrinkpack.loading.common.torch_threads import one_thread
from shrinkpack.loading.decode.launches import DecodeLaunches
from shrinkpack.loading.rows.marking import Photos, mark_files, note_words, room_for

_SIZE = 45, 70
_KINDS = ((1, 0), (3, 0), (3, 1), (3, 2))  # channels, and Pillow's number for 4:4:4, 4:2:2 and 4:2:0
# Each case is a row of a crop's table, and the levels by which a pixel may differ.
_CROPS = (((0, 0, *_SIZE, *_SIZE, 0, 0, *_SIZE), 0), ((17, 33, 25, 30, 20, 41, -2, 3, 24, 32), 1))


def check_decoder(module: Module, device: torch.device) -> None:
    """Raise MismatchError unless the kernels give the CPU's pixels, for new files and for those that have notes."""
    rng = np.random.default_rng(0)
    files = [as_jpeg(rng.integers(0, 256, (channels, *_SIZE), np.uint8), kind) for channels, kind in _KINDS]
    lengths, sizes = np.array([len(file) for file in files]), np.array([_SIZE] * len(files), np.int32)
    notes = torch.zeros(int(note_words(lengths).sum()), dtype=torch.int64, device=device)
    for row, tolerance in _CROPS:
        data = torch.frombuffer(bytearray(b"".join(files).ljust(room_for(lengths), b"\0")), dtype=torch.uint8)
        photos = mark_files(module, data.to(device), lengths, sizes, 3, notes)
        if not photos.is_taken.all():
            raise MismatchError("it does not take an ordinary JPEG file")
        _compare_crops(module, photos, files, row, tolerance)


def _compare_crops(module: Module, photos: Photos, files: Sequence[bytes], row: Sequence[int], levels: int) -> None:
    count, device = len(files), photos.data.device
    field, spec = EncodedField.like(Field("image", "uint8", (3, *_SIZE)), "jpeg"), FieldSpec(False, 255, True, (0.2,))
    crop = ResizedCrop(np.array([row] * count), {"image": spec}, np.array(["bilinear"] * count))
    places = torch.from_numpy(photos.places).to(device)
    (out,) = DecodeLaunches(module, [[crop]], "image", 3, device).run(photos, places, 0, count)
    expected = np.empty(out.shape, np.uint8)
    with one_thread():
        for file, pixels in zip(files, expected, strict=True):
            apply_crop(field.decode(file), row, "bilinear", True, spec, pixels)
        require_match("image", torch.from_numpy(expected), out, atol=levels)
