"""torchvision's conversions between types. The data is a tensor already, so at most they mark a change of scale."""

from collections.abc import Callable

from shrinkpack.augment.compose import Compose
from shrinkpack.augment.normalize import ToTensor
from shrinkpack.augment.transform import Transform
from shrinkpack.errors import UsageError


def _nothing() -> Transform:
    return Compose([])


def _to_pillow(mode: object = None) -> Transform:
    if mode is not None:
        raise UsageError(f"ToPILImage: mode={mode!r} has no batched equivalent. Choose the channels when packing.")
    return _nothing()


def _to_dtype(dtype: object, scale: object = False) -> Transform:
    name = str(dtype).removeprefix("torch.")
    if name == "uint8":
        return _nothing()
    if name not in ("float", "half", "double", "float16", "bfloat16", "float32", "float64"):
        raise UsageError(f"ToDtype: {dtype!s:.80} has no batched equivalent. Use the Loader's dtype.")
    if scale is not True:
        raise UsageError("ToDtype: integer pixels always become floats from 0 to 1. Pass scale=True, or leave it out.")
    return ToTensor()


def _convert_image_dtype(dtype: object = "float32") -> Transform:
    return _to_dtype(dtype, scale=True)


CONVERSIONS: dict[str, Callable[..., Transform]] = {
    "ConvertImageDtype": _convert_image_dtype,
    "Identity": _nothing,
    "PILToTensor": _nothing,
    "ToDtype": _to_dtype,
    "ToImage": _nothing,
    "ToPILImage": _to_pillow,
    "ToPureTensor": _nothing,
}
