"""Whether a pretrained model sees the same in an encoded pack as in the original photos.

The reference is the model's own evaluation transform on the originals, opened by Pillow. The pack is read by a Loader
into which that transform is pasted. The weights are timm's, and are downloaded on first use. Photos whose paths hold
one of ImageNet's class codes, such as n01440764, are also scored against that class.
"""

import re
from collections.abc import Callable, Sequence

import timm
import torch
from PIL import Image, ImageOps

import shrinkpack
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import absolute, parser_for
from benchmarks.harness.report import Report, Row, Table

_JPEG = {"size": 256, "fit": "short", "filter": "bilinear", "encode": "jpeg"}
_LANCZOS = _JPEG | {"filter": "lanczos"}
PACKS = {
    "The original files, in a pack": {"encode": "jpeg"},
    "Short side 256, JPEG, with --filter bilinear": _JPEG,
    "The same with --filter bicubic": _JPEG | {"filter": "bicubic"},
    "The same with --filter lanczos": _LANCZOS,
    "Lanczos and --quality 98": _LANCZOS | {"quality": 98},
    "Lanczos and PNG": _LANCZOS | {"encode": "png"},
    "Lanczos and a short side of 384": _LANCZOS | {"size": 384},
    "Dense, stretched to 256x256": {"size": 256},
}


def _labels(ids: Sequence[str]) -> torch.Tensor:
    """-1 for a photo that has none."""
    indices = {code: index for index, code in enumerate(timm.data.ImageNetInfo().label_names())}
    codes = (re.search(r"n\d{8}|$", id)[0] for id in ids)
    return torch.tensor([indices.get(code, -1) for code in codes])


def _row(title: str, ours: torch.Tensor, theirs: torch.Tensor, labels: torch.Tensor, *notes: str) -> Row:
    cosines = torch.cosine_similarity(*(logits - logits.mean(1, keepdim=True) for logits in (ours, theirs)))
    is_same, is_sure = ours.argmax(1) == theirs.argmax(1), theirs.softmax(1).amax(1) > 0.5
    parts = [
        f"{is_same[is_sure].sum()} of the {is_sure.sum()} that it is over 50% sure of",
        f"the logits correlate by {cosines.mean():.3f}, and {cosines.min():.3f} at worst",
        *notes,
    ]
    if (labels >= 0).any():
        parts.append(f"{(ours.argmax(1) == labels)[labels >= 0].float().mean():.1%} are right")
    return Row(title, int(is_same.sum()), f"of {len(ours)}", note="; ".join(parts))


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
            result = shrinkpack.pack(args.folder, pack, target="none", channels=3, quiet=True, **options)
            loaders = [shrinkpack.Loader(pack, split, 25, augment=transform, device="cpu") for split in result.splits]
            ours = torch.cat([model(images) for loader in loaders for (images,) in loader])
            ids = [id for loader in loaders for id in loader.dataset.ids]
        reference |= {id: logits(id) for id in ids if id not in reference}
        size = f"{result.bytes / result.samples / 1e3:.1f} kB a photo"
        rows.append(_row(title, ours, torch.cat([reference[id] for id in ids]), _labels(ids), size))
    mirrored = torch.cat([logits(id, ImageOps.mirror) for id in reference])
    originals = torch.cat(list(reference.values()))
    rows.append(_row("For scale: the originals, mirrored", mirrored, originals, _labels(list(reference))))
    Report(args.work).publish(Table("agreement", f"Photos for which {args.model} gives the same class", rows))


if __name__ == "__main__":
    main()
