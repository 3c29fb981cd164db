"""This module reads a Dataset of the `datasets` library.

Its image files go to the workers as they are, like a tree's.
"""

import os
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from shrinkpack.errors import Failure
from shrinkpack.inventory import CHANGED, Fetcher, File, Inventory
from shrinkpack.options import Options
from shrinkpack.sources.context import Context
from shrinkpack.sources.records.features import class_names_in
from shrinkpack.sources.records.parquet import USUAL_IMAGES, image_name
from shrinkpack.sources.records.source import Index, RecordSource, content_stamp, image_columns, only_image

_BATCH = 32  # This many rows are fetched at once.


def features_of(dataset: Any) -> dict[str, Any]:
    """Return the features as JSON. There are none unless the Dataset is the library's, and has no transform."""
    is_theirs = any(kind.__module__.partition(".")[0] == "datasets" for kind in type(dataset).__mro__)
    is_transformed = is_theirs and getattr(dataset, "format", {}).get("type") == "custom"
    return dataset.features.to_dict() if is_theirs and not is_transformed and getattr(dataset, "features", None) else {}


def _is_image(feature: Any) -> bool:
    return isinstance(feature, dict) and feature.get("_type") == "Image"


def image_features(dataset: Any) -> list[str]:
    """Return the columns of images. Lists of images count where there are no single ones."""
    features = {name: each for name, each in features_of(dataset).items() if isinstance(each, dict)}
    single = [name for name, each in features.items() if _is_image(each)]
    return single or [name for name, each in features.items() if _is_image(each.get("feature"))]


def file_of(image: Any) -> bytes | Failure:
    """Return the file of an image that the library has not decoded."""
    if isinstance(image := only_image(image), Failure):
        return image
    if not image or image["bytes"] or not image["path"]:
        return (image and image["bytes"]) or Failure("its image is blank")
    try:
        opener = open if os.path.exists(image["path"]) else import_module("datasets.utils.file_utils").xopen
        with opener(image["path"], "rb") as file:
            return file.read()
    except OSError as error:
        return Failure(f"its image {image['path']} cannot be read ({error.strerror or type(error).__name__})", True)


class HuggingFaceSource(RecordSource):
    layout = "Hugging Face Dataset"

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self._dataset = options.src[0].with_format("arrow", output_all_columns=True)
        self._chosen = image_columns(image_features(self._dataset), USUAL_IMAGES, options, "The Dataset")

    def _fetcher(self, field: str) -> Fetcher:
        return _RowFetcher(self._dataset.select_columns([self._chosen[field]]))

    def inventory(self) -> Inventory:
        dataset, features, images = self._dataset, features_of(self._dataset), image_features(self._dataset)
        index = Index(list(map(str, range(len(dataset)))), columns=[name for name in features if name not in images])
        index.unused_images = [name for name in images if name not in self._chosen.values()]
        index.class_names = class_names_in({name: features[name] for name in index.columns})
        wanted = [name for name in index.columns if name in index.class_names or self.asked.wants(name)]
        index.values = dataset.select_columns(wanted)[:].to_pydict() if wanted else {}
        for field, column in self._chosen.items():
            rows = (row for batch in dataset.select_columns([column]).iter(_BATCH) for row in batch[0].to_pylist())
            index.images[field] = [
                file.cause
                if isinstance(file := file_of(image), Failure)
                else [image_name(only_image(image)["path"]), len(file), content_stamp(file), row]
                for row, image in enumerate(rows)
            ]
        return self._inventory_of([("The Dataset", "", "", index)], keeps_order=True)


class _RowFetcher(Fetcher):
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.in_process = not dataset.cache_files  # Only a Dataset on disk is sent without its rows.

    def read(self, files: Sequence[File]) -> Iterator[bytes | Failure]:
        for start in range(0, len(files), _BATCH):
            some = files[start : start + _BATCH]
            images = self._dataset[[file.locator[1] for file in some]][0].to_pylist()
            for file, content in zip(some, map(file_of, images), strict=True):
                yield content if isinstance(content, Failure) or content_stamp(content) == file.stamp.hex() else CHANGED
