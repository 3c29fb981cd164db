"""Whether a pretrained model sees the same in an encoded pack as in the original photos.

The reference is the model's own evaluation transform on the originals, opened by Pillow. The pack is read by a Loader
into which that transform is pasted. The weights are timm's, and are downloaded on first use.
"""

from collections.abc import Callable, Sequence

import timm
import torch
from PIL import Image, ImageOps

import shrinkpack
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import absolute, parser_for
from benchmarks.harness.report import Report, Row, Table

PACKS = {
    "The original files, in a pack": {"encode": "jpeg"},
    "Short side 256, PNG": {"size": 256, "fit": "short", "encode": "png", "filter": "bicubic"},
    "Short side 256, JPEG of quality 90": {"size": 256, "fit": "short", "encode": "jpeg"},
    "The same with --filter bicubic": {"size": 256, "fit": "short", "encode": "jpeg", "filter": "bicubic"},
    "The same with --quality 98": {"size": 256, "fit": "short", "encode": "jpeg", "filter": "bicubic", "quality": 98},
    "Short side 384, JPEG of quality 90": {"size": 384, "fit": "short", "encode": "jpeg", "filter": "bicubic"},
    "Dense, stretched to 256x256": {"size": 256},
}


def _row(title: str, ours: torch.Tensor, theirs: torch.Tensor) -> Row:
    cosines = torch.cosine_similarity(*(logits - logits.mean(1, keepdim=True) for logits in (ours, theirs)))
    is_same, is_sure = ours.argmax(1) == theirs.argmax(1), theirs.softmax(1).amax(1) > 0.5
    note = f"{is_same[is_sure].sum()} of the {is_sure.sum()} that it is over 50% sure of; "
    note += f"the logits correlate by {cosines.mean():.3f}, and {cosines.min():.3f} at worst"
    return Row(title, int(is_same.sum()), f"of {len(ours)}", note=note)


@torch.no_grad()
def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=absolute, help="of photos")
    parser.add_argument("--model", default="resnet18.a1_in1k", help="timm's name for it (resnet18.a1_in1k)")
    args = parser.parse_args(argv)
    model = timm.create_model(args.model, pretrained=True).eval()
    transform, rows, reference = timm.data.create_transform(**timm.data.resolve_model_data_config(model)), [], {}

    def logits(id: str, change: Callable[[Image.Image], Image.Image] = Image.Image.copy) -> torch.Tensor:
        return model(transform(change(ImageOps.exif_transpose(Image.open(args.folder / id)).convert("RGB")))[None])

    for title, options in PACKS.items():
        with scratch_folder(args.work) as pack:
            splits = shrinkpack.pack(args.folder, pack, target="none", channels=3, quiet=True, **options).splits
            loaders = [shrinkpack.Loader(pack, split, 25, augment=transform, device="cpu") for split in splits]
            ours = torch.cat([model(images) for loader in loaders for (images,) in loader])
            ids = [id for loader in loaders for id in loader.dataset.ids]
        reference |= {id: logits(id) for id in ids if id not in reference}
        rows.append(_row(title, ours, torch.cat([reference[id] for id in ids])))
    mirrored = torch.cat([logits(id, ImageOps.mirror) for id in reference])
    rows.append(_row("For scale: the originals, mirrored", mirrored, torch.cat(list(reference.values()))))
    Report(args.work).publish(Table("agreement", f"Photos for which {args.model} gives the same class", rows))


if __name__ == "__main__":
    main()
