"""DICOM, through pydicom. The modality's rescaling is applied, so a range is in its units. A viewing window is not."""

from typing import Any, BinaryIO

import numpy as np

from shrinkpack.imaging.decoders.quiet import strict_and_quiet
from shrinkpack.imaging.errors import ImageError, ends_early, import_codec, unsupported
from shrinkpack.imaging.raster import Array, Opened, Raster, make_header
from shrinkpack.imaging.spec import PixelSpec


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

    def read(_: PixelSpec) -> Raster:
        file.seek(0)
        with strict_and_quiet():
            dataset = pydicom.dcmread(file)
            if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
                raise ends_early(file.seek(0, 2))
            _check_decodable(pydicom, dataset.file_meta.TransferSyntaxUID)
            values = pydicom.pixels.pixel_array(dataset, index=0)
            if mode == "palette":
                return Raster(pydicom.pixels.apply_color_lut(values, dataset)[..., :3], "RGB")
            return _interpret(np.atleast_3d(values), dataset, mode, bits)

    return Opened(header, read)


def _check_decodable(pydicom: Any, syntax: Any) -> None:
    try:
        decoder = pydicom.pixels.get_decoder(syntax)
    except NotImplementedError as error:
        raise unsupported(f"DICOM compressed as {syntax.name}") from error
    if not decoder.is_available:
        raise ImageError(f"DICOM compressed as {syntax.name} needs a pydicom plugin. Install pylibjpeg[all]", "extra")


def _interpret(values: Array, dataset: Any, mode: str, bits: int) -> Raster:
    maximum = 2**bits - 1 if values.dtype.kind == "u" else None
    if dataset.get("PhotometricInterpretation") == "MONOCHROME1":  # white is lowest
        values = maximum - values if maximum else ~values if values.dtype.kind == "i" else -values
    slope, intercept = float(dataset.get("RescaleSlope") or 1), float(dataset.get("RescaleIntercept") or 0)
    if (slope, intercept) != (1, 0):
        return Raster((values * slope + intercept).astype(np.float32), mode)
    return Raster(values, mode, maximum)
