"""The inputs of the golden tests for what 1.1.0 added. Only public names are used, so that they run on it too."""

import shrinkpack
from tests.golden import cases

RECORDED = cases.RECORDED.with_name("golden-1.1")

# Each is kept as the release wrote it, in several shards. The source is tests.support.photos, with masks or without.
PACKS = {
    "dense": {"size": 10},
    "masked": {"size": 10, "mask": True},
    "appended": {"size": 2, "append": True},
    "jpeg": {"size": 20, "fit": "short", "encode": "jpeg"},
    "png": {"size": 12, "fit": "short", "encode": "png", "mask": True},
}

CROP = "RandomResizedCrop(6)"
STATISTICS = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
# For each run of batches: its pack, and the Loader's arguments.
LOADERS = {
    "encoded": ("jpeg", {"augment": f"{CROP}, RandomHorizontalFlip()", "normalize": STATISTICS}),
    "encoded-evaluation": ("jpeg", {"augment": "Resize(9), CenterCrop(6)", "shuffle": False}),
    "encoded-padded": ("png", {"augment": "RandomVerticalFlip(), Pad(2, 9), RandomCrop((18, 4), 1, True, 200)"}),
    "encoded-one-by-one": ("png", {"augment": f"RandomRotation(30), {CROP}", "dtype": None}),
    "encoded-policy": ("jpeg", {"augment": f"{CROP}, RandAugment(), MixUp()", "indices": [11, 0, 5, 5, 7]}),
    "encoded-views": ("png", {"views": [f"{CROP}, ColorJitter(0.3)", "CenterCrop(4)"]}),
    "views": ("masked", {"views": 2, "augment": f"{CROP}, RandomGrayscale(0.5), GaussianBlur(5)"}),
    "own-views": ("dense", {"views": ["RandomCrop(5)", "CenterCrop(6), TrivialAugmentWide()"], "normalize": True}),
    "mixup": ("dense", {"augment": "RandomCrop(6), RandomHorizontalFlip(), MixUp(0.8)", "normalize": True}),
    "cutmix": ("masked", {"augment": "CutMix(), CenterCrop(7)", "drop_last": True}),
    "either-mix": ("dense", {"augment": "RandomCrop(6), RandomChoice([MixUp(), CutMix()]), GaussianNoise()"}),
    "some-mix": ("dense", {"augment": "RandomCrop(6), RandomApply([CutMix(num_classes=4)]), AugMix()"}),
    "balanced": ("dense", {"weights": "balanced", "indices": [0, 1, 2, 3, 4, 5, 6, 7], "fields": ["label", "index"]}),
    "weights": ("jpeg", {"weights": range(12), "num_samples": 31, "rank": 1, "world_size": 2, "fields": "index"}),
    "shards": ("dense", {"shuffle": "shards", "fields": "index"}),
    "shards-by-rank": ("jpeg", {"shuffle": "shards", "rank": 2, "world_size": 5, "fields": "index"}),
    "shards-appended": ("appended", {"shuffle": "shards", "fields": "index"}),
    "second-draw": ("appended", {"weights": "balanced", "num_samples": 16_400, "augment": "ColorJitter(0.5)"}),
}
RESUMED = ("encoded", "views", "either-mix", "weights")
EVALUATION = {"augment": "Resize(9), CenterCrop(6)", "normalize": STATISTICS}
KEPT_SAMPLES = 32  # the last of an epoch


def make_loader(name, **changes):
    pack, own = LOADERS[name]
    options = {"batch_size": 5, "shuffle": True, "seed": 7, "as_dict": True, "device": "cpu"}
    return shrinkpack.Loader(RECORDED / pack, **options | own | changes)
