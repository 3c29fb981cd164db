"""Train one of torchvision's detectors for a few steps, and map its predictions back to the original photos.

Pack a detection set, and run:

    shrinkpack pack coco data --boxes 'annotations/instances_{split}.json' --size 640 --fit long --encode jpeg
    python examples/detection.py data/
"""

import argparse
from itertools import islice

import torch
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

import shrinkpack

AUGMENT = "Mosaic(320, p=0.5), RandomHorizontalFlip(), ColorJitter(0.3, 0.3, 0.3), SanitizeBoundingBoxes(2)"


def in_the_original(boxes: torch.Tensor, to_source: torch.Tensor) -> torch.Tensor:
    """Map boxes back to the original photo, after a transform that neither mirrors nor turns."""
    return (boxes.view(-1, 2) @ to_source[:2, :2].T + to_source[:2, 2]).view(-1, 4)


def main(pack: str, steps: int, split: str) -> None:
    # The model normalises its images by itself, and keeps the label 0 for the background.
    train = shrinkpack.Loader(pack, split, 4, shuffle=True, drop_last=True, augment=AUGMENT, targets="torchvision")
    model = ssdlite320_mobilenet_v3_large(num_classes=len(train.classes) + 1, weights_backbone=None).to(train.device)
    optimizer = torch.optim.AdamW(model.parameters(), 0.001)
    for step, (images, targets) in enumerate(islice(train, steps)):
        loss = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.2f}")

    loader = shrinkpack.Loader(pack, split, 2, augment="Letterbox(320)", targets="torchvision")
    images, targets = next(iter(loader))
    with torch.no_grad():
        predictions = model.eval()(images)
    for prediction, target in zip(predictions, targets, strict=True):
        (box,) = in_the_original(prediction["boxes"][:1], target["to_source"]).clamp(min=0).round().tolist()
        print(f"{loader.dataset.ids[target['index']]}: {loader.classes[prediction['labels'][0] - 1]} at {box}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pack")
    parser.add_argument("steps", type=int, nargs="?", default=10)
    parser.add_argument("--split", default="train")
    main(**vars(parser.parse_args()))
