"""What users stored with each release: packs, saved states and pickled `preprocess` functions.

Each table says in which release a case first worked. Only public names are used, so this file runs on them all.
"""

from functools import partial

import torch

import shrinkpack
from tests.golden import sources
from tests.support import ROOT

RECORDED = ROOT / "tests/fixtures/releases"
RELEASES = {"1.0.0": "23bc2ec", "1.1.0": "2c9ad1f", "1.2.0": "ff73fdc"}
SAMPLES = 12

gray = partial(sources.images, shape=(61, 47, 1))
deep = partial(sources.images, shape=(37, 31, 1), dtype="uint16")

# The release, the function that draws the source, and the options.
PACKS = {
    "gray": ("1.0.0", gray, {"size": 8, "split": "val=0.3"}),
    "exact": ("1.0.0", gray, {"size": 8, "exact": True, "filter": "lanczos"}),
    "colour": ("1.0.0", sources.images, {"size": (8, 12), "fit": "crop", "filter": "bicubic"}),
    "colour-as-gray": ("1.0.0", sources.images, {"size": 8, "channels": 1}),
    "alpha": ("1.0.0", partial(sources.images, shape=(37, 31, 4)), {"size": 8, "background": "10,120,250"}),
    "deep-range": ("1.0.0", deep, {"size": 8, "range": "1000,50000"}),
    "deep-kept": ("1.0.0", deep, {"size": 8, "dtype": "uint16"}),
    "from-jpeg": ("1.0.0", sources.jpeg_files, {"size": 8}),
    "masks": ("1.0.0", sources.masked, {"size": 10, "fit": "pad"}),
    "arrays": ("1.0.0", sources.arrays, {"layout": "chw"}),
    "baked": ("1.0.0", sources.masked, {"size": 8, "clean_size": 12, "copies": 2, "augment": "RandomRotation(20)"}),
    "baked-crops": ("1.0.0", sources.images, {"copies": 2, "augment": "RandomCrop(8), RandomHorizontalFlip()"}),
    "appended": ("1.1.0", gray, {"size": 4, "append": True}),
    "jpeg": ("1.1.0", sources.photos, {"size": 16, "fit": "short", "encode": "jpeg"}),
    "png": ("1.1.0", sources.masked, {"size": 12, "fit": "short", "encode": "png"}),
    "boxes": ("1.2.0", sources.boxed, {"size": 10, "fit": "pad"}),
}

# A state describes its transforms, and is refused if today's Loader describes them otherwise.
USUAL = "RandomCrop(10, padding=2), RandomHorizontalFlip(), ColorJitter(0.3, 0.3)"
GEOMETRY = (
    "RandomVerticalFlip(), RandomQuarterTurn(), RandomRotation(30), RandomAffine(9, (0.2, 0.2), (0.8, 1.2), 9), "
    "Pad(1, padding_mode='reflect'), Resize(12), CenterCrop(10), RandomResizedCrop(7, interpolation='bicubic')"
)
COLOURS = (
    "RandomChoice([GaussianBlur(3), GaussianNoise(), RandomApply([Grayscale(3)])]), RandomGrayscale(0.5), "
    "MixUp(), CutMix(), Normalize(0.5, 0.25), RandomErasing(value='random')"
)
POLICIES = (
    "RandAugment(), TrivialAugmentWide(), AutoAugment(), AugMix(), RandomPerspective(), ElasticTransform(), "
    "RandomAdjustSharpness(2), RandomAutocontrast(), RandomEqualize(), RandomInvert(), RandomPosterize(4), "
    "RandomSolarize(0.5)"
)
DETECTION = (
    "RandomPhotometricDistort(), RandomZoomOut(), RandomIoUCrop(), ScaleJitter((12, 12)), Letterbox(12), Mosaic(12), "
    "SanitizeBoundingBoxes()"
)
CROP = "RandomResizedCrop(6)"
STATISTICS = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
UNSHUFFLED = {"shuffle": False}

# The release, the pack or packs, and the Loader's arguments.
LOADERS = {
    "usual": ("1.0.0", "masks", {"augment": USUAL, "normalize": True}),
    "geometry": ("1.0.0", "masks", {"augment": GEOMETRY, "drop_last": True, "batch_size": 5}),
    "colours": ("1.0.0", "colour", {"augment": COLOURS}),
    "in-order": ("1.0.0", "arrays", UNSHUFFLED),
    "subset": ("1.0.0", "colour", {"indices": [11, 0, 5, 3, 7]}),
    "balanced": ("1.0.0", "gray", {"weights": "balanced"}),
    "weights": ("1.0.0", "colour", {"weights": range(SAMPLES), "num_samples": 31, "rank": 1, "world_size": 2}),
    "second-draw": ("1.0.0", "gray", {"weights": "balanced", "num_samples": 16_400, "batch_size": 4096}),
    "ranks": ("1.0.0", "baked", {"rank": 1, "world_size": 2}),
    "shards": ("1.0.0", "colour", {"shuffle": "shards"}),
    "shards-by-rank": ("1.1.0", "appended", {"shuffle": "shards", "rank": 2, "world_size": 3}),
    "encoded": ("1.1.0", "jpeg", {"augment": f"{CROP}, RandomHorizontalFlip()", "normalize": STATISTICS}),
    "policies": ("1.1.0", "colour", {"augment": POLICIES}),
    "views": ("1.1.0", "png", {"views": 2, "augment": CROP}),
    "own-views": ("1.1.0", "colour", {"views": ["RandomCrop(5)", "CenterCrop(6)"]}),
    "shared-views": ("1.2.0", "colour", {"augment": CROP, "views": [[], "RandAugment()"]}),
    "detection": ("1.2.0", "boxes", {"augment": DETECTION}),
    "sampler": ("1.2.0", "colour", UNSHUFFLED | {"sampler": torch.utils.data.RandomSampler(range(SAMPLES))}),
    "batch-sampler": ("1.2.0", "colour", UNSHUFFLED | {"batch_sampler": [[0, 1, 2], [5, 3], [9]], "batch_size": 1}),
    "per-class": ("1.2.0", "colour", {"per_class": 2, "batch_size": 4}),
    "buckets": ("1.2.0", "jpeg", {"buckets": [(12, 8), (8, 8), (8, 12)]}),
    "several-packs": ("1.2.0", ["exact", "colour-as-gray"], {}),
    "shares": ("1.2.0", ["exact", "colour-as-gray"], {"shares": [0.75, 0.25]}),
}

# The release, the pack, and the arguments of `preprocess`.
PREPROCESSES = {
    "normalised": ("1.0.0", "masks", {"normalize": True}),
    "stored": ("1.0.0", "gray", {"dtype": None}),
    "evaluation": ("1.1.0", "png", {"augment": "Resize(9), CenterCrop(6)", "normalize": STATISTICS}),
    "own-statistics": ("1.1.0", "colour", {"augment": "Pad(1), ToTensor(), Normalize(0.5, 0.25)"}),
    "to-source": ("1.2.0", "boxes", {"augment": "Letterbox(12)", "to_source": True}),
}
NEW_IMAGE = sources.png(sources.pixels(99, (45, 60, 3)))


def known_to(release, table):
    return [name for name, (since, *_) in table.items() if since <= release]


def pack(folder, name, count=SAMPLES):
    """Draw a case's source in `folder`, and make or update its pack there."""
    _, draw, options = PACKS[name]
    source = draw(folder / f"{name}-source", count)
    return shrinkpack.pack(out=folder / name, **source, **options, quiet=True, workers=1)


def contents(pack):
    """Return the classes, and each sample of each split and baked copy, by its id."""
    found = {}
    for split in shrinkpack.info(pack).splits:
        data = shrinkpack.PackDataset(pack, split)
        for copy in range(max(data.copies, 1)):
            data.set_epoch(copy)
            found |= {f"{split}, copy {copy}: {id}": data[row] for row, id in enumerate(data.ids)}
    return data.classes, found


def loader(folder, name, **changes):
    _, packs, own = LOADERS[name]
    where = folder / packs if isinstance(packs, str) else [folder / each for each in packs]
    options = {"batch_size": 2, "shuffle": True, "seed": 7, "fields": ["index"], "device": "cpu"}
    return shrinkpack.Loader(where, **options | own | changes)


def rows(batches):
    return [index.tolist() for (index,) in batches]
