"""These are pipelines of Albumentations, and the samples on which the tests run them here and in the library."""

import random
import warnings

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

A = pytest.importorskip("albumentations")

SIZE = 45, 60
EDGE, SYMMETRIC, WRAP, REFLECT = 1, 2, 3, 4
CORNERS = np.array([[4, 6, 20, 18], [25.5, 3, 58, 30], [10, 28, 18, 44], [40, 35, 44, 40]], np.float32)


def arrays(channels=3, size=SIZE, count=2):
    """Return smooth images that reach from black to white, and masks of large patches."""
    rng = np.random.default_rng(channels)
    values = gaussian_filter(rng.normal(size=(count, channels, *size)), (0, 0.7, 3, 3))
    images = (128 + 55 * (values - values.mean()) / values.std()).clip(0, 255).astype(np.uint8)
    patches = rng.integers(1, 9, (count, size[0] // 6 + 1, size[1] // 6 + 1), np.uint8)
    return {"image": images, "mask": patches.repeat(6, 1).repeat(6, 2)[:, : size[0], : size[1]].copy()}


def as_cv2(image):
    return image[0] if len(image) == 1 else np.ascontiguousarray(image.transpose(1, 2, 0))


def from_cv2(image):
    return np.asarray(image) if hasattr(image, "numpy") else np.atleast_3d(image).transpose(2, 0, 1)


def made(text, **settings):
    """Return a Compose of the steps that this text lists. Each has p=1 unless it says otherwise."""

    def certain(kind):
        return lambda *arguments, **keywords: kind(*arguments, **{"p": 1} | keywords)

    names = {name: certain(kind) for name, kind in vars(A).items() if isinstance(kind, type)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "ShiftScaleRotate is a special case|Got processor")
        pipeline = A.Compose(eval(f"[{text}]", globals() | names), strict=True, **settings)
    pipeline.set_random_state(np.random.default_rng(0), random.Random(0))  # With seed=0, all steps would draw alike.
    return pipeline


# These move pixels by fixed amounts.
MOVING = [
    "HorizontalFlip(), Transpose(), VerticalFlip()",
    "Resize(31, 77)",
    "Resize(64, 23, interpolation=2, mask_interpolation=6)",
    "Resize(22, 83, interpolation=0)",
    "LongestMaxSize(37)",
    "SmallestMaxSize([67])",
    "SmallestMaxSize(max_size_hw=(None, 41)), LongestMaxSize(max_size_hw=(29, 50), interpolation=5)",
    "RandomScale((0.32, 0.32)), CenterCrop(40, 41)",
    "RandomResizedCrop((32, 47), scale=(1, 1), ratio=(4 / 3, 4 / 3))",
    "RandomSizedCrop((45, 45), (32, 47), w2h_ratio=2)",
    "CenterCrop(20, 33)",
    "CenterCrop(50, 41, pad_if_needed=True, fill=1, fill_mask=9)",
    "RandomCrop(48, 65, pad_if_needed=True, pad_position='bottom_left', border_mode=REFLECT)",
    "Crop(5, 3, 41, 30)",
    "Pad((3, 5), fill=(10, 200, 30), fill_mask=255)",
    "Pad((70, 2, 3, 50), border_mode=SYMMETRIC)",
    "PadIfNeeded(50, 71, border_mode=EDGE)",
    "PadIfNeeded(None, None, 16, 32, position='top_right', fill=77)",
    "Rotate((25, 25))",
    "Rotate((-70, -70), border_mode=REFLECT, rotate_method='ellipse')",
    "Rotate((33, 33), interpolation=0, fill=200, fill_mask=11)",
    "Affine({'x': 0.8, 'y': 1.3}, translate_px={'x': 7, 'y': -4}, rotate=10, shear={'x': 12}, fill=(9, 99, 199))",
    "Affine(0.35, translate_percent=0.21, rotate=3, shear=(-9, -9), border_mode=SYMMETRIC)",
    "Affine(0.57, border_mode=REFLECT)",
    "Affine(0.57, fill=140)",
    "ShiftScaleRotate((0.1, 0.1), (-0.2, -0.2), (40, 40), border_mode=EDGE, shift_limit_y=(-0.3, -0.3))",
    "Perspective((0, 0))",
]

# These change values by fixed amounts. Each has the mean and the greatest error that is allowed, in levels. The library
# rounds to levels after every step, mostly downwards, and to 180 hues.
CHANGING = {
    "RandomBrightnessContrast((0.15, 0.15), (-0.3, -0.3))": (0.6, 1.01),
    "RandomBrightnessContrast((0.2, 0.2), (0.4, 0.4), ensure_safe_range=True)": (0.6, 1.01),
    "RandomBrightnessContrast((0, 0), (0.4, 0.4), brightness_by_max=False)": (0.6, 1.01),
    "RandomGamma((60, 60))": (0.6, 1.01),
    "RandomGamma((170, 170))": (0.6, 1.01),
    "HueSaturationValue((17.5, 17.5), (25, 25), (-12, -12))": (1.2, 8),
    "HueSaturationValue((-40.5, -40.5), (-30, -30), (20, 20))": (1.2, 8),
    "ColorJitter((1.3, 1.3), 0, 0, 0), ColorJitter(0, (0.6, 0.6), 0, 0)": (1, 2.01),
    "ColorJitter(0, 0, (1.5, 1.5), 0)": (0.5, 1.01),
    "ColorJitter(0, 0, 0, (-0.13, -0.13))": (1.2, 8),
    "ToGray()": (0.3, 0.6),
    "ToGray(1)": (0.3, 0.6),
    "CLAHE((3, 3))": (0.6, 20),
    "CLAHE((40, 40), (4, 3))": (0.6, 20),
    "GaussNoise((0, 0), (0.2, 0.2))": (0.1, 1.01),
    "GaussianBlur((6, 6), (2.5, 2.5))": (0.3, 0.6),
    "GaussianBlur(0, (1.2, 1.2))": (0.3, 0.6),
    "CoarseDropout((1, 1), (45, 45), (60, 60), fill=7, fill_mask=3)": (1e-4, 1e-4),
    "Normalize(), ToTensorV2()": (1e-3, 1e-3),
    "Normalize(120, 60, max_pixel_value=1), Pad(2, fill=-1)": (1e-3, 1e-3),
    "Normalize(0, 1, max_pixel_value=100), NoOp()": (1e-3, 1e-3),
    "ToFloat(), Pad(1, fill=0.5)": (0.1, 0.6),
}

RANDOM = [
    "HorizontalFlip(p=0.3), VerticalFlip(p=0.6)",
    "CenterCrop(44, 44), RandomRotate90(p=0.6)",
    "CenterCrop(44, 44), D4()",
    "RandomRotate90(), Transpose(p=0.3), Resize(30, 40)",
    "RandomCrop(20, 30)",
    "RandomCrop(30, 40, p=0.5), Resize(20, 30)",
    "PadIfNeeded(60, 80, position='random')",
    "RandomResizedCrop((20, 30), scale=(0.2, 0.9), ratio=(0.5, 3))",
    "RandomSizedCrop((10, 40), (20, 30), w2h_ratio=1.4)",
    "RandomScale(0.5), PadIfNeeded(50, 50), RandomCrop(50, 50)",
    "LongestMaxSize([20, 40, 50]), PadIfNeeded(50, 50), CenterCrop(50, 50)",
    "Rotate(50, p=0.7)",
    "Affine((0.5, 3), balanced_scale=True, keep_ratio=True)",
    "Affine((0.5, 1.2), translate_px=(-9, 4), shear=(-20, 10), border_mode=SYMMETRIC)",
    "ShiftScaleRotate(0.2, 0.3, 20, border_mode=REFLECT)",
    "Perspective((0.05, 0.2), border_mode=REFLECT, p=0.8)",
    "Perspective((0.05, 0.2), fill=99, fill_mask=10)",
    "OneOf([HorizontalFlip(p=0.1), Sequential([VerticalFlip(p=0.5), Rotate(p=0.5)], p=0.3), NoOp(p=0.2)], p=0.8)",
    "Compose([VerticalFlip(), RandomGamma((30, 60), p=0.5)], p=0.4)",
    "RandomBrightnessContrast(0.3, 0.5)",
    "RandomGamma((40, 250))",
    "HueSaturationValue(60, 70, 50)",
    "ColorJitter(0.6, 0.6, 0.9, 0.4)",
    "ToGray(p=0.4), RandomGamma((50, 200))",
    "CLAHE((1, 30), (3, 2))",
    "GaussNoise((0.05, 0.3), (-0.2, 0.1))",
    "GaussNoise((0.1, 0.3), per_channel=False)",
    "GaussianBlur((3, 12), (0.5, 6))",
    "GaussianBlur()",
    "CoarseDropout((1, 6), (0.1, 0.4), (0.2, 0.3), fill_mask=0)",
    "CoarseDropout((2, 3), (5, 99), (3, 20), fill=255)",
]
