"""A slow step moves boxes and keypoints itself, but does not say how. Four points that go along with them do."""

from dataclasses import replace

import numpy as np

from shrinkpack.boxes import Boxes, Floats, Numbers
from shrinkpack.errors import UsageError
from shrinkpack.fields import Size

_PLACES = np.array([[0.25, 0.25], [0.75, 0.25], [0.75, 0.75], [0.25, 0.75]])
_MOST_ERROR = 0.5  # A step that leaves a point more pixels than this from any affine map has no matrix.


def tracers(size: Size) -> Floats:
    """Return the x and the y of the points for an image of this size."""
    return _PLACES * size[::-1]


def followed(
    step: object,
    boxes: Boxes,
    kept: Numbers,
    corners: Floats,
    points: Floats,
    traced: Floats | None,
    sizes: tuple[Size, Size],
) -> Boxes:
    """Return the boxes of one sample as a step has left them. `to_source` becomes NaN if no matrix describes it.

    Args:
        step: The step, for a message.
        boxes: The boxes before it.
        kept: The numbers of those that are left.
        corners: Their new corners.
        points: The new x and y of their keypoints.
        traced: The new places of the tracers, if the step took them.
        sizes: The size of the image before it, and after it.
    """
    before = boxes.only(kept)
    matrix: Floats = np.eye(3)
    if traced is None:
        is_exact = sizes[0] == sizes[1] and np.allclose(corners, before.corners, atol=0.01)
    else:
        matrix, is_exact = _fitted(tracers(sizes[0]), traced)
    keypoints = np.concatenate([points, before.keypoints[..., 2:]], 2)
    if np.linalg.det(matrix) < 0 and keypoints.shape[1] > 1:
        if not boxes.flip_idx:
            raise UsageError(
                f"{step!r} mirrors the image, and neither the names of the keypoints nor a flip_idx says which are "
                "left and right. Add flip_idx to the data.yaml or to the COCO category and pack again, or leave it out."
            )
        keypoints = keypoints[:, boxes.flip_idx]
    expected = before.moved(matrix)
    shares = (corners[:, 2:] - corners[:, :2]).prod(1) / np.maximum(expected.sides.prod(1), 1e-9)
    return replace(
        expected,
        corners=corners,
        keypoints=keypoints,
        areas=expected.areas * shares,
        visibility=expected.visibility * (shares.clip(0, 1) if is_exact else 1),
        to_source=expected.to_source if is_exact else np.full((1, 3, 3), np.nan),
    ).clipped(sizes[1])


def _fitted(before: Floats, after: Floats) -> tuple[Floats, bool]:
    """Return the affine matrix that best takes some points to others, and whether it fits them."""
    if after.shape != before.shape or not np.isfinite(after).all():
        return np.eye(3), False
    sources = np.column_stack([before, np.ones(len(before))])
    rows = np.linalg.lstsq(sources, after, rcond=None)[0]
    matrix = np.vstack([rows.T, [0, 0, 1]])
    if abs(np.linalg.det(matrix)) < 1e-9:
        return np.eye(3), False
    return matrix, bool(np.abs(sources @ rows - after).max() <= _MOST_ERROR)
