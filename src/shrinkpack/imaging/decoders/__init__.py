"""A file's first bytes choose its decoder. Each is a module with an `open_image`, imported when it is first needed."""

import re
from typing import NamedTuple

from shrinkpack.imaging.errors import ImageError, unsupported

PREFIX_BYTES = 256


class Decoder(NamedTuple):
    format: str
    module: str  # in this package
    signature: bytes  # a regular expression for the start of the file
    extensions: str
    revision: int = 0  # raise it when a file would give other pixels, and packs decode this format again


# The first match wins. A DICOM file may begin like a TIFF, and AVIF shares its container with HEIC.
DECODERS = (
    Decoder("JPEG", "jpeg", rb"\xff\xd8\xff", ".jpg .jpeg .jpe .jfif .mpo"),
    Decoder("PNG", "png", rb"\x89PNG\r\n\x1a\n", ".png .apng"),
    Decoder("DICOM", "dicom", rb".{128}DICM", ".dcm .dicom .ima", revision=1),
    Decoder("TIFF", "tiff", rb"II[*+]\0|MM\0[*+]", ".tif .tiff", revision=1),
    Decoder("BMP", "pillow", rb"BM.{12}[\x0c-\x7c]\0\0\0", ".bmp", revision=1),
    Decoder("GIF", "pillow", rb"GIF8[79]a", ".gif"),
    Decoder("WEBP", "pillow", rb"RIFF....WEBP", ".webp"),
    Decoder("AVIF", "pillow", rb"....ftyp(?:....){0,8}avi[fs]", ".avif"),
    Decoder("HEIC", "heic", rb"....ftyp(?:he[iv][cxms]|m[is]f1)", ".heic .heif .hif"),
    Decoder("JPEG2000", "jpeg2000", rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51", ".jp2 .j2k .j2c .jpc .jpf .jpx"),
    Decoder("PNM", "pnm", rb"P[1-6Ff]\s", ".pbm .pgm .ppm .pnm .pfm"),
)

# The file names that count as images. The decoder itself is chosen by content.
IMAGE_EXTENSIONS = frozenset(extension for decoder in DECODERS for extension in decoder.extensions.split())
REVISIONS = {extension: d.revision for d in DECODERS for extension in d.extensions.split() if d.revision}

_UNSUPPORTED = {
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "Photoshop": rb"8BPS",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?R",
    "QOI": rb"qoif",
    "PAM": rb"P7\s",
    "DDS": rb"DDS ",
    "FITS": rb"SIMPLE  =",
    "Windows icon": rb"\0\0\x01\0[^\0]\0",
    "SVG": rb"(?:\s*<[?!][^>]*>)*\s*<svg",
    "PDF": rb"%PDF",
}

_NOT_IMAGES = {
    "the file is a web page, not an image": rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype|!--|html|head|body|script|\?xml)",
    "the file is a Git LFS pointer, not the image itself (run git lfs pull)": rb"version https://git-lfs",
    "the file is a video, not an image": rb"....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI ",
    "the file is an archive, not an image": rb"PK\x03\x04|\x1f\x8b",
    "the PNG signature is damaged, as by a transfer in text mode": rb".PNG|\x89...\r\n",
    "the file starts with nothing but zeros": rb"\0+\Z",
    "the file is text, not an image": rb"[\t\n\r -~]+\Z",
}

_NEVER_IMAGES = ("DICOMDIR", "README", "LICENSE", "COPYING", "MAKEFILE", "VERSION")

_SIGNATURES = [(re.compile(decoder.signature, re.DOTALL), decoder) for decoder in DECODERS]


def find_decoder(prefix: bytes) -> Decoder:
    """Return the decoder for a file that starts with these bytes, or raise an error that says what the file is."""
    for signature, decoder in _SIGNATURES:
        if signature.match(prefix):
            return decoder
    if not prefix:
        raise ImageError("the file is empty")
    for name, pattern in _UNSUPPORTED.items():
        if re.match(pattern, prefix, re.DOTALL):
            raise unsupported(f"the {name} format")
    for cause, pattern in _NOT_IMAGES.items():
        if re.match(pattern, prefix, re.DOTALL):
            raise ImageError(cause)
    raise ImageError(f"the file is not in a known image format (it starts with {prefix[:8].hex(' ')})")


def is_image_name(name: str) -> bool:
    """Say whether a name has an image's extension."""
    return name[name.rfind(".") :].lower() in IMAGE_EXTENSIONS


def may_be_image(name: str) -> bool:
    """Say whether only a file's content can tell. Scanners name their files IM001, or by a number with dots."""
    _, dot, extension = name.rpartition(".")
    return extension.isdigit() if dot else name.upper() not in _NEVER_IMAGES


def is_image_content(name: str, prefix: bytes) -> bool:
    """Judge a file whose name `may_be_image`. But for DICOM, a final number marks a spare copy, as in cat.jpg.1."""
    formats = [decoder.format for signature, decoder in _SIGNATURES if signature.match(prefix)]
    return "DICOM" in formats if "." in name else bool(formats)
