"""The first step of every command that reads a source: what is there, and in which split."""

from shrinkpack.errors import UsageError
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.options import Options
from shrinkpack.pipeline.splitting import assign_splits
from shrinkpack.sources.model import Inventory, Source
from shrinkpack.sources.opening import open_source


def survey(options: Options, source: Source | None = None) -> Inventory:
    inventory = (source or open_source(options)).inventory()
    assign_splits(inventory, options)
    return inventory


def pixel_spec(options: Options, inventory: Inventory) -> PixelSpec:
    """What is left to do to the source's pixels. A source that `shrink` or `pack` wrote has had some of it done."""
    done = inventory.history[-1] if inventory.history else None
    gives_arrays = all(reader.gives_arrays for reader in inventory.readers.values())
    spec = options.pixel_spec("keep" if gives_arrays else done.dtype if done else "uint8")
    if done and spec.range == done.range:
        spec = spec._replace(range=None)
    if inventory.kinds.get("image") == "array" and spec._replace(filter="bilinear") != PixelSpec(dtype="keep"):
        raise UsageError(
            "These samples are not images, so the pixel options such as --size do not apply. "
            "Leave them out, or name the axes with --layout chw, hwc or hw."
        )
    return spec
