"""Planning is a pure function, and nothing decides by the text of a SPEC."""

import builtins
import io
import os
from dataclasses import FrozenInstanceError

import pytest

from shrinkpack import augment
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.options import resolve
from shrinkpack.packing.cache import RowCache
from shrinkpack.packing.plan import make_plan
from shrinkpack.packing.settings import resolve_settings
from shrinkpack.packing.spec import choose_row_specs, make_spec
from shrinkpack.sources import build_inventory
from shrinkpack.store import open_storage
from shrinkpack.store.manifest import read_manifest
from tests.support import classed, draw, pack


def test_planning_reads_nothing_and_changes_nothing(src, out, monkeypatch, inline):
    pack(classed(src), out)
    draw(src, "cat/new.png")
    storage = open_storage(out)
    settings = resolve_settings(resolve("pack", {"src": src, "out": out}), read_manifest(storage), storage)
    inventory, cache = build_inventory(settings.options), RowCache(storage)
    spec = make_spec(settings, inventory)
    cache.take_pack(inventory.samples, settings)
    cache.compare(inventory.samples, spec.labels)
    before = repr((inventory.samples, cache.rows, cache.shards, cache.changes))
    with monkeypatch.context() as patch:
        for module, name in ((builtins, "open"), (io, "open"), (os, "open"), (os, "stat"), (os, "listdir")):
            patch.setattr(module, name, None)
        plan = make_plan(inventory, spec, cache)
        to_write = plan.to_write
    assert [sample.id for sample in plan.to_decode] == plan.changes["new"] == ["cat/new.png"]
    assert len(to_write) == 1
    assert repr((inventory.samples, cache.rows, cache.shards, cache.changes)) == before
    cache.shards[to_write[0].key] = None
    assert plan.to_write == to_write
    with pytest.raises(FrozenInstanceError):
        plan.to_decode = []


def test_a_transform_is_asked_what_it_does():
    class Jiggle(augment.RandomCrop):
        pass

    class ResizeNothing(augment.CenterCrop):
        pass

    def specs(transform):
        return choose_row_specs(resolve("scan", {"src": "raw", "augment": transform}), PixelSpec(), 255)

    assert specs(Jiggle(8, padding=1)).train.bake_at_assembly
    assert specs(ResizeNothing(8)).others.pixels.size is None
    assert specs([augment.Resize(9), Jiggle(8)]).others.pixels == PixelSpec((8, 8), "crop")
