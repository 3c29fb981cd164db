"""The inputs of the golden tests. Only public names are used here, so that this file runs on the release too."""

import inspect
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import shrinkpack

RECORDED = Path(__file__).resolve().parents[1] / "fixtures" / "golden"

# For each pack: how its source is drawn, and its options.
PACKS = {
    "gray": ({"shape": (203, 311, 1)}, {"size": 8, "split": "val=0.3"}),
    "gray-exact": ({"shape": (61, 47, 1)}, {"size": 8, "exact": True, "filter": "lanczos"}),
    "colour": ({"shape": (160, 200, 3)}, {"size": (8, 12), "fit": "crop", "filter": "bicubic"}),
    "colour-as-gray": ({"shape": (160, 200, 3)}, {"size": 8, "channels": 1}),
    "alpha": ({"shape": (97, 131, 4)}, {"size": 8, "fit": "pad", "background": "10,120,250"}),
    "deep": ({"shape": (97, 131, 1), "dtype": "uint16"}, {"size": 8}),
    "deep-range": ({"shape": (97, 131, 1), "dtype": "uint16"}, {"size": 8, "range": "1000,50000"}),
    "deep-kept": ({"shape": (97, 131, 1), "dtype": "uint16"}, {"size": 8, "dtype": "uint16"}),
    "deep-colour": ({"shape": (97, 131, 3), "dtype": "uint16"}, {"size": 8, "dtype": "float32"}),
    "deep-alpha": ({"shape": (97, 131, 4), "dtype": "uint16"}, {"size": 8}),
    "jpeg": ({"shape": (203, 311, 3), "suffix": "jpg"}, {"size": 8}),
    "tiny-jpeg": ({"shape": (8, 8, 3), "suffix": "jpg"}, {"size": 8}),
    "masks": ({"shape": (40, 50, 3), "masks": True}, {"size": 10, "fit": "pad"}),
    "large-masks": ({"shape": (130, 140, 1), "masks": True}, {}),
    "arrays": ({"shape": (2, 9, 7), "dtype": "float32", "suffix": "npy"}, {"layout": "chw"}),
    "baked": (
        {"shape": (40, 50, 3), "masks": True},
        {"size": 8, "clean_size": 12, "copies": 2, "seed": 5, "augment": "RandomRotation(20), ColorJitter(0.3, 0.3)"},
    ),
    "baked-resized": ({"shape": (40, 50, 1)}, {"size": 8, "augment": "RandomResizedCrop(8), RandomErasing()"}),
    "baked-crops": ({"shape": (40, 50, 3)}, {"copies": 2, "augment": "RandomCrop(8), RandomHorizontalFlip()"}),
}
KEPT_PACKS = ("masks", "baked", "baked-crops")  # these are fixtures, as the release wrote them

USUAL = "RandomCrop(10, padding=2), RandomHorizontalFlip(), ColorJitter(0.3, 0.3)"
# For each run of batches: its pack, and the Loader's arguments.
LOADERS = {
    "plain": ("masks", {}),
    "normalised": ("gray", {"normalize": True}),
    "stored": ("deep-kept", {"dtype": None, "weights": "balanced"}),
    "arrays": ("arrays", {"normalize": True, "augment": "RandomVerticalFlip(), RandomCrop((6, 5))"}),
    "usual": ("masks", {"normalize": True, "augment": USUAL}),
    "jitter": ("colour", {"augment": "ColorJitter(0.4, 0.4, 0.4, 0.2), RandomGrayscale(0.5), RandomErasing()"}),
    "resized": ("masks", {"augment": "RandomResizedCrop(7), RandomQuarterTurn(), Normalize(0.5, 0.25)"}),
    "warped": ("masks", {"augment": "RandomRotation(30), RandomAffine(9, (0.2, 0.2), (0.8, 1.2), 9, 'bilinear', 90)"}),
    "window": ("large-masks", {"augment": "RandomHorizontalFlip(), RandomCrop(9), Pad(1, padding_mode='reflect')"}),
    "large-resized": ("large-masks", {"augment": "RandomResizedCrop(9, interpolation='bicubic'), Resize(12)"}),
    "choices": ("colour", {"augment": "RandomChoice([GaussianBlur(3), GaussianNoise(), RandomApply([Grayscale(3)])])"}),
    "mixed": ("colour", {"augment": "RandomHorizontalFlip(), MixUp(), CutMix(), RandomErasing(value='random')"}),
    "copies": ("baked", {"rank": 1, "world_size": 2}),
}
RESUMED = "usual"


def _values(seed, shape, dtype):
    """Ramps under noise. Integer arithmetic alone, so that no version of numpy draws them differently."""
    place = np.arange(np.prod(shape), dtype=np.uint64).reshape(shape) + np.uint64(seed * 7919)
    noise = (place * np.uint64(2654435761)) ** 2 >> np.uint64(33)
    y, x, band = np.indices(shape, np.uint64)
    wide = ((y * (300 + 50 * seed) + x * 450 + band * 9000 + noise % 12000) % 65536).astype(np.uint16)
    return {"uint8": (wide >> 8).astype(np.uint8), "uint16": wide, "float32": wide / np.float32(4096)}[dtype]


def _png(values):
    """Not compressed, so that the file's checksum, and with it the row's key, is the same with any zlib."""
    height, width, bands = values.shape
    rows = [b"\0" + row.astype(values.dtype.newbyteorder(">")).tobytes() for row in values]
    blocks = [struct.pack("<?HH", row is rows[-1], len(row), len(row) ^ 0xFFFF) + row for row in rows]
    chunks = (
        b"IHDR" + struct.pack(">IIBBxxx", width, height, 8 * values.itemsize, {1: 0, 3: 2, 4: 6}[bands]),
        b"IDAT\x78\x01" + b"".join(blocks) + zlib.adler32(b"".join(rows)).to_bytes(4),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


def draw(folder, name, count=6):
    """Draw a pack's source. Returns the arguments of `pack`, but for OUT."""
    source, options = PACKS[name]
    shape, dtype, suffix = source["shape"], source.get("dtype", "uint8"), source.get("suffix", "png")
    options = {**options, "quiet": True, "workers": 1}
    folder.mkdir(parents=True, exist_ok=True)
    if suffix == "npy":
        np.save(folder / "x.npy", np.stack([_values(i, shape, dtype) for i in range(count)]))
        return {"src": folder / "x.npy", "labels": np.arange(count) % 2, **options}
    for i in range(count):
        files = {"raw": _values(i, shape, dtype)}
        if source.get("masks"):
            files["masks"] = _values(i + 50, (*shape[:2], 1), "uint8") // 50
            options["mask"] = folder / "masks"
        for part, values in files.items():
            path = folder / part / ("even", "odd")[i % 2] / f"{i}.{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            if suffix == "png":
                path.write_bytes(_png(values))
            else:
                Image.fromarray(values).save(path, quality=90)
    # By content, since the usual stamp of a file holds its inode and times.
    return {"src": folder / "raw", "checksum": True, **options}


def make_pack(folder, name):
    shrinkpack.pack(out=folder / name / "pack", **draw(folder / name, name))
    return folder / name / "pack"


def describe_pack(pack, name):
    """The checksums of its tensor files and, where the source's bytes are fixed, the keys of its shards."""
    shards = [
        s for split in json.loads((pack / "manifest.json").read_text())["splits"].values() for s in split["shards"]
    ]
    files = [file for s in shards for file in (s, *s.get("copies", ()), *([s["clean"]] if "clean" in s else []))]
    keys = [] if "suffix" in PACKS[name][0] else [shard["key"] for shard in shards]
    return {"sha256": [file["sha256"] for file in files], "keys": keys}


def shrunk_keys(folder):
    """The keys by which `shrink` knows that a file need not be made again."""
    shrinkpack.shrink(out=folder / "small", **{**draw(folder, "colour"), "format": "jpeg"})
    outputs = json.loads((folder / "small" / ".shrinkpack.json").read_text())["outputs"]
    return {name: output[1] for name, output in outputs.items()}


def make_loader(pack, name, **changes):
    options = {"batch_size": 2, "shuffle": True, "seed": 7, "as_dict": True, "device": "cpu"}
    return shrinkpack.Loader(pack, **options | LOADERS[name][1] | changes)


def as_arrays(batches):
    """Each field of all the batches as one array, or each view of it."""
    batches, arrays = list(batches), {}
    for field in batches[0]:
        parts = [batch[field] for batch in batches]
        if isinstance(parts[0], tuple):
            arrays |= {f"{field}{n}": torch.cat(view).numpy() for n, view in enumerate(zip(*parts, strict=True))}
        else:
            arrays[field] = torch.cat(parts).numpy()
    return arrays


def second_epoch(loader):
    loader.set_epoch(1)
    return as_arrays(loader)


def state_after_a_batch(loader):
    loader.set_epoch(1)
    next(iter(loader))
    return loader.state_dict()


def _parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def public_names():
    """Each exported name and each member of an exported class, with its parameters if it can be called."""
    names = {}
    for module in (shrinkpack, shrinkpack.augment):
        for name in module.__all__:
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            is_class = inspect.isclass(item) and not issubclass(item, BaseException)
            names[path] = _parameters(item) if is_class or inspect.isfunction(item) else None
            for member in (
                dir(item) if is_class and name in ("Loader", "PackDataset", "Compose", "Plan", "Window") else ()
            ):
                if not member.startswith("_") and not hasattr(tuple, member):
                    value = getattr(item, member)
                    names[f"{path}.{member}"] = _parameters(value) if inspect.isfunction(value) else None
    return names


def flags():
    """The flags of each command. They are also the keywords of its function and the keys of a config file."""
    import typer

    from shrinkpack.cli.app import app

    root = typer.main.get_command(app)
    commands = {"": root, **root.commands}
    return {name: sorted(o for p in c.params for o in (*p.opts, *p.secondary_opts)) for name, c in commands.items()}


def result_fields(folder):
    """The keys that --json prints, which are the attributes of each function's result."""
    arguments = draw(folder, "gray")
    pack = folder / "pack"
    results = {
        "scan": shrinkpack.scan(arguments["src"], quiet=True, workers=1),
        "shrink": shrinkpack.shrink(arguments["src"], folder / "small", size=8, quiet=True, workers=1),
        "pack": shrinkpack.pack(out=pack, **arguments),
        "verify": shrinkpack.verify(pack, workers=1),
        "info": shrinkpack.info(pack),
        "preview": shrinkpack.preview(pack, folder / "sheet.png"),
        "pin": shrinkpack.pin(pack),
    }
    return {name: sorted(result.to_json()) for name, result in results.items()}
