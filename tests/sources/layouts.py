"""Writing small sources from a dict, and reading back what a pack made of them."""

import json
from pathlib import Path

from tests.support import draw, manifest_of, read

BOX = "0 0.5 0.25 0.2 0.3\n"  # on a picture of 40x60, from 24, 4 to 36, 16
CORNERS = [24, 4, 36, 16]


def write(root, files):
    """None stands for a picture, and anything but text or bytes is written as JSON."""
    for name, content in files.items():
        (path := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            draw(root, name, size=(40, 60))
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return Path(root)


def pictures(*names):
    return dict.fromkeys(names)


def yolo_set(*names, line=BOX):
    """Each picture with its label file, where Ultralytics looks for it."""
    labels = ("labels/".join(name.rsplit("images/", 1)).rpartition(".")[0] + ".txt" for name in names)
    return pictures(*names) | dict.fromkeys(labels, line)


def voc_file(*objects):
    return f"<annotation><size><width>60</width><height>40</height></size>{''.join(objects)}</annotation>"


def voc_object(name, *boxes, inner=""):
    tags = "xmin", "ymin", "xmax", "ymax"
    corners = ("".join(f"<{tag}>{x}</{tag}>" for tag, x in zip(tags, box, strict=True)) for box in boxes)
    return f"<object><name>{name}</name>{''.join(f'<bndbox>{each}</bndbox>' for each in corners)}{inner}</object>"


def coco_file(names, **annotation):
    images = [{"id": at, "file_name": name, "width": 60, "height": 40} for at, name in enumerate(names)]
    entry = {"category_id": 1, "bbox": [24, 4, 12, 12]} | annotation
    entries = [{"id": at + 1, "image_id": at, **entry} for at in range(len(names))]
    return {"info": {}, "images": images, "annotations": entries, "categories": [{"id": 1, "name": "car"}]}


def splits(out):
    return {id: sample["split"] for id, sample in read(out).items()}


def labels(out):
    return {id: (sample["split"], sample.get("class")) for id, sample in read(out).items()}


def boxes(out):
    classes = manifest_of(out)["classes"]
    return {
        id: [
            (classes[at], box) for at, box in zip(sample["box_labels"], sample["boxes"].round(3).tolist(), strict=True)
        ]
        for id, sample in read(out).items()
        if "boxes" in sample
    }
