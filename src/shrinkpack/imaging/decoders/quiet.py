"""The process-wide settings that decoding libraries consult are changed only while one of them is at work."""

import ctypes
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from PIL import Image, ImageFile, _imaging

_LOGGERS = ("PIL.TiffImagePlugin", "tifffile", "imagecodecs", "pydicom")

_lock = threading.Lock()
_restore = ExitStack()
_users = 0


@contextmanager
def strict_and_quiet() -> Iterator[None]:
    """Turn off the size limits of libraries, their padding of truncated files, and their remarks on stderr.

    Threads share one change: the first to enter makes it, and the last to leave undoes it.
    """
    global _users
    with _lock:
        if not _users:
            _change()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()


def _change() -> None:
    _set(Image, "MAX_IMAGE_PIXELS", None)
    _set(ImageFile, "LOAD_TRUNCATED_IMAGES", False)
    for name in _LOGGERS:
        _set(logging.getLogger(name), "disabled", True)
    _restore.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", module=r"PIL|tifffile|pydicom|pillow_heif|shrinkpack\.imaging")
    if set_handler := _libtiff_error_setter():
        _restore.callback(set_handler, set_handler(None))


def _set(owner: object, name: str, value: object) -> None:
    _restore.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


@cache
def _libtiff_error_setter() -> Callable[[int | None], int | None] | None:
    """Return the function that silences libtiff, which prints each error, unless Pillow's build hides it."""
    try:
        setter = ctypes.CDLL(_imaging.__file__).TIFFSetErrorHandler
    except (OSError, AttributeError):
        return None
    setter.argtypes = [ctypes.c_void_p]
    setter.restype = ctypes.c_void_p
    return setter
