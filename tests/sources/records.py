"""Writing records with the libraries that people write them with."""

import os

os.environ |= {"HF_DATASETS_OFFLINE": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}

import datasets
import webdataset


def hub_dataset(files, classes=None, image="image", **columns):
    """`classes` names the indices in the column "label"."""
    data = datasets.Dataset.from_dict({image: [{"bytes": f.read_bytes(), "path": f.name} for f in files], **columns})
    data = data.cast_column(image, datasets.Image())
    return data.cast_column("label", datasets.ClassLabel(names=classes)) if classes else data


def to_parquet(data, path, rows=3):
    path.parent.mkdir(parents=True, exist_ok=True)
    data.to_parquet(path, batch_size=rows)
    return path


def to_tar(records, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with webdataset.TarWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    return path


def as_hub(files, **columns):
    """Class folders, with an order of classes that is not the sorted one."""
    return hub_dataset(files, ["dog", "eel", "cat"], label=[2 * (f.parent.name == "cat") for f in files], **columns)


def as_records(files):
    return [
        {
            "__key__": f.stem,
            f.suffix[1:]: f.read_bytes(),
            "json": {"label": f.parent.name, "age": at},
            "txt": f"A {f.stem}.",
        }
        for at, f in enumerate(files)
    ]


def hub_snapshot(files, folder):
    for at in range(2):
        to_parquet(as_hub(files[at::2]), folder / f"data/train-0000{at}-of-00002.parquet")
    (folder / "README.md").write_text("A card.")
    return folder


def tar_shards(files, folder):
    for at in range(2):
        to_tar(as_records(files[at::2]), folder / f"shard-00{at}.tar")
    return folder
