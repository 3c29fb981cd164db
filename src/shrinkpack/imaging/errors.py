"""These errors say why one image cannot be used."""

from importlib import import_module
from types import ModuleType
from typing import Literal

from shrinkpack.errors import DataError

FailureKind = Literal["corrupt", "unsupported", "extra", "too_large", "range"]


class ImageError(DataError):
    """The text is the cause, with no file name and no final full stop. All kinds but "corrupt" add their remedy."""

    def __init__(self, cause: str, kind: FailureKind = "corrupt") -> None:
        super().__init__(cause)
        self.kind = kind


def ends_early(length: int) -> ImageError:
    return ImageError(f"the file ends early ({length:,} bytes)")


def unsupported(what: str) -> ImageError:
    return ImageError(f"{what} is not supported. Convert the file to PNG, JPEG or plain TIFF", "unsupported")


def import_codec(module: str, extra: str, what: str) -> ModuleType:
    """Import an optional decoder. Its absence is the fault of one file, so that a run can list or skip them all."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImageError(f"{what} needs the '{extra}' extra. Install shrinkpack[{extra}]", "extra") from error
