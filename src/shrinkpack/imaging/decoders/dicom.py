"""DICOM is read through pydicom. Gray values are brought to the modality's units, which a range is then in.

The viewing window is not applied.
"""

from typing import Any, BinaryIO

import numpy as np

from shrinkpack.imaging.decoders.quiet import strict_and_quiet
from shrinkpack.imaging.errors import ImageError, ends_early, import_codec, unsupported
from shrinkpack.imaging.raster import Array, Opened, Raster, make_header
from shrinkpack.imaging.spec import STORED_NUMBERS, PixelSpec


def open_image(file: BinaryIO, format: str) -> Opened:
    pydicom = import_codec("pydicom", "dicom", "DICOM")
    with strict_and_quiet():
        tags = pydicom.dcmread(file, stop_before_pixels=True)
        if "Rows" not in tags or "Columns" not in tags:
            raise ImageError("the DICOM file holds no image, or ends before it")
        colour = "RGB" if tags.get("SamplesPerPixel") == 3 else "gray"
        mode = "palette" if tags.get("PhotometricInterpretation") == "PALETTE COLOR" else colour
        bits = tags.get("BitsStored") or tags.get("BitsAllocated") or 8
        frames = int(tags.get("NumberOfFrames") or 1)
        header = make_header(format, tags.Rows, tags.Columns, mode, bits, frames=frames)

    def read(spec: PixelSpec) -> Raster:
        file.seek(0)
        with strict_and_quiet():
            dataset = pydicom.dcmread(file)
            if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
                raise ends_early(file.seek(0, 2))
            values = _first_frame(pydicom, dataset)
            if mode == "palette":
                return Raster(pydicom.pixels.apply_color_lut(values, dataset)[..., :3], "RGB")
            if mode == "RGB":
                return Raster(values, mode, 2**bits - 1 if values.dtype.kind == "u" else None)
            return _gray(pydicom, np.atleast_3d(values), dataset, bits, spec)

    return Opened(header, read)


def _first_frame(pydicom: Any, dataset: Any) -> Array:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = pydicom.pixels.get_decoder(syntax)
    except NotImplementedError as error:
        raise unsupported(f"DICOM compressed as {syntax.name}") from error
    try:
        return pydicom.pixels.pixel_array(dataset, index=0)
    except RuntimeError as error:
        # A plug-in may read a compression only at some depths, as Pillow reads JPEG only at 8 bits.
        if decoder.is_available and not (decoder.missing_dependencies and "support" in str(error)):
            raise
    what = f"{dataset.get('BitsStored')}-bit DICOM compressed as {syntax.name}"
    raise ImageError(f"{what} needs a pydicom plugin. Install pylibjpeg[all]", "extra")


def _modality_tags(pydicom: Any, dataset: Any) -> Any:
    """Return the first frame's rescale or table. An enhanced file keeps them in its functional groups."""
    groups = [
        *dataset.get("PerFrameFunctionalGroupsSequence", ())[:1],
        *dataset.get("SharedFunctionalGroupsSequence", ()),
    ]
    found = next((item for group in groups for item in group.get("PixelValueTransformationSequence", ())), dataset)
    tags = pydicom.Dataset()
    tags.file_meta = dataset.file_meta
    tags.ModalityLUTSequence = found.get("ModalityLUTSequence") or []
    tags.RescaleSlope = found.get("RescaleSlope") or 1
    tags.RescaleIntercept = found.get("RescaleIntercept") or 0
    return tags


def _gray(pydicom: Any, values: Array, dataset: Any, bits: int, spec: PixelSpec) -> Raster:
    tags = _modality_tags(pydicom, dataset)
    lowest = -(2 ** (bits - 1)) if values.dtype.kind == "i" else 0
    ends = np.array([0, 0] if values.dtype.kind == "f" else [lowest, lowest + 2**bits - 1], np.float64)
    if tags.ModalityLUTSequence:
        values = pydicom.pixels.apply_modality_lut(values.astype(np.int32), tags)
        ends = np.array([0, 2 ** tags.ModalityLUTSequence[0].LUTDescriptor[2] - 1])
    elif (tags.RescaleSlope, tags.RescaleIntercept) != (1, 0):
        values, ends = (pydicom.pixels.apply_modality_lut(each, tags).astype(np.float32) for each in (values, ends))
    if spec.dtype == "float32" and not spec.range:
        values = values.astype(np.float32)  # which no later step scales, so that all files share their units
    if dataset.get("PhotometricInterpretation") == "MONOCHROME1" and spec != STORED_NUMBERS:
        # The lowest value of the window is white (PS3.3 C.7.6.3.1.2). Without a range, the window is all it can hold.
        if spec.range:
            values = sum(spec.range) - values.astype(np.float64)
        else:
            values = (ends.sum() - values).astype(values.dtype)
    return Raster(values, "gray", int(ends[1]) if values.dtype.kind == "u" else None)
