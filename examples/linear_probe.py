"""Compute the features of a frozen backbone once, and train a linear head on them.

Run on a colour pack with the splits train and val: python examples/linear_probe.py data/ features/
The backbone comes from timm. A second run computes only the images that are new.
"""

import argparse

import timm
import torch
from torch import nn

import shrinkpack


def main(pack: str, out: str, model: str, size: int, is_pretrained: bool) -> None:
    backbone = timm.create_model(model, pretrained=is_pretrained, num_classes=0)
    result = shrinkpack.precompute(
        backbone,
        pack,
        out,
        augment=f"Resize({size}), CenterCrop({size})",
        normalize=(backbone.pretrained_cfg["mean"], backbone.pretrained_cfg["std"]),
        variants=[None, "RandomHorizontalFlip(p=1)"],
        device="auto",
    )
    print(f"computed {result.computed} images, reused {result.reused} samples")

    train = shrinkpack.Loader(out, batch_size=64, shuffle=True)
    val = shrinkpack.Loader(out, "val", batch_size=1024)
    (width,) = train.dataset.fields["features"].shape
    head = nn.Linear(width, len(train.classes)).to(train.device)
    optimizer = torch.optim.AdamW(head.parameters(), 0.003, weight_decay=0.1)
    for _ in range(20):
        for features, labels in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(head(features), labels).backward()
            optimizer.step()

    is_right = torch.cat([head(features).argmax(1) == labels for features, labels in val])
    print(f"accuracy {is_right.float().mean():.0%} on {len(is_right)} samples")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack")
    parser.add_argument("out")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--from-scratch", action="store_true", help="download no weights")
    args = parser.parse_args()
    main(args.pack, args.out, args.model, args.size, not args.from_scratch)
