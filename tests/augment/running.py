"""Ways to run a transform as the loader does, and one example of each."""

import torch

from shrinkpack.augment import as_compose
from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.transform import Augmentation
from shrinkpack.fields import Field

CPU = torch.device("cpu")

# For 16x16 images. The contract tests insist on a line for every transform in the table.
EXAMPLES = {
    "AugMix": "AugMix()",
    "AutoAugment": "AutoAugment('svhn')",
    "CenterCrop": "CenterCrop((11, 19))",
    "ColorJitter": "ColorJitter(0.4, 0.4, 0.4)",
    "Compose": "Compose([RandomCrop(16, padding=4), RandomHorizontalFlip(), ColorJitter(0.3, 0.3)])",
    "CutMix": "CutMix()",
    "ElasticTransform": "ElasticTransform(20, 2, fill=7)",
    "FixedSizeCrop": "FixedSizeCrop((12, 20), fill=90)",
    "GaussianBlur": "GaussianBlur(5)",
    "GaussianNoise": "GaussianNoise()",
    "Grayscale": "Grayscale()",
    "Letterbox": "Letterbox((12, 20), fill=90)",
    "MixUp": "MixUp(0.8)",
    "Normalize": "Normalize(0.5, 0.25)",
    "Pad": "Pad((1, 2), fill=7)",
    "RandAugment": "RandAugment()",
    "RandomAdjustSharpness": "RandomAdjustSharpness(2)",
    "RandomAffine": "RandomAffine(20, (0.2, 0.2), (0.8, 1.2), 10, 'bilinear', fill=90)",
    "RandomApply": "RandomApply([GaussianBlur(3), RandomVerticalFlip()])",
    "RandomAutocontrast": "RandomAutocontrast()",
    "RandomChoice": "RandomChoice([CutMix(), RandomRotation(20), [Pad(2), RandomCrop(16)]], p=[1, 2, 1])",
    "RandomCrop": "RandomCrop(14, padding=3, padding_mode='reflect')",
    "RandomEqualize": "RandomEqualize()",
    "RandomErasing": "RandomErasing(0.8, value='random')",
    "RandomGrayscale": "RandomGrayscale(0.5)",
    "RandomHorizontalFlip": "RandomHorizontalFlip()",
    "RandomInvert": "RandomInvert()",
    "RandomPerspective": "RandomPerspective(p=0.8)",
    "RandomPhotometricDistort": "RandomPhotometricDistort(p=0.8)",
    "RandomPosterize": "RandomPosterize(3)",
    "RandomQuarterTurn": "RandomQuarterTurn()",
    "RandomResize": "RandomResize(9, 30), RandomHorizontalFlip(), RandomCrop(12, pad_if_needed=True, fill=7)",
    "RandomResizedCrop": "RandomResizedCrop(12)",
    "RandomRotation": "RandomRotation(40)",
    "RandomShortestSize": "RandomShortestSize([10, 19, 40], 30), CenterCrop(15)",
    "RandomSolarize": "RandomSolarize(0.6)",
    "RandomVerticalFlip": "RandomVerticalFlip()",
    "RandomZoomOut": "RandomZoomOut(fill=90, side_range=(1, 2)), Resize((14, 14))",
    "Resize": "Resize((9, 20))",
    "ScaleJitter": "ScaleJitter((16, 16), (0.5, 2)), RandomCrop(16, pad_if_needed=True)",
    "TimmRandAugment": "TimmRandAugment('rand-m9-mstd0.5-t3a', fill=90)",
    "ToTensor": "ToTensor()",
    "TrivialAugmentWide": "TrivialAugmentWide(interpolation='bilinear', fill=90)",
}

# torch applies these to one sample at a time, since their sizes differ on the way.
REFRAMED = {"FixedSizeCrop", "Letterbox", "RandomResize", "RandomShortestSize", "RandomZoomOut", "ScaleJitter"}
# tests/boxes has these.
FOR_BOXES = {"ClampBoundingBoxes", "ConvertBoundingBoxFormat", "Mosaic", "RandomIoUCrop", "SanitizeBoundingBoxes"}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def pictures(count=12, shape=(3, 16, 16), dtype=torch.uint8):
    values = torch.rand(count, *shape, generator=seeded(99))
    return values.to(dtype) if dtype.is_floating_point else (values * torch.iinfo(dtype).max).round().to(dtype)


def unit(x):
    """On the scale 0..1."""
    return x if x.is_floating_point() else x.float() / torch.iinfo(x.dtype).max


def fields_of(block):
    def kind(name, x):
        return name if name in ("mask", "label") else "image" if x.ndim == 4 else "array"

    return {name: Field(kind(name, x), str(x.dtype)[6:], tuple(x.shape[1:])) for name, x in block.items()}


def plan_for(augment, block, *, seed=0, batch_size=4, device=CPU, **options):
    batch = BatchSpec(fields_of(block), batch_size, device, **{"num_classes": 5} | options)
    augmentation = Augmentation(as_compose(augment).prepare(len(block["image"]), batch, seeded(seed)), batch)
    for operation in augmentation.operations.walk():
        _ = operation.on_device
    return augmentation


def run(augment, image, *, seed=0, batch_size=4, ignore_index=255, **others):
    block = {"image": image, **others}
    plan = plan_for(augment, block, seed=seed, batch_size=batch_size, ignore_index=ignore_index)
    return plan.apply({name: x.clone() for name, x in block.items()}, 0)


def drawn(transform, images, batch_size=4):
    """The parameters that `run` gives these images."""
    return transform.draw(len(images), BatchSpec(fields_of({"image": images}), batch_size, CPU), seeded())
