"""Generate the trees of every benchmark at its default size, about 15 GB, ahead of time.

This is optional: a benchmark generates what it lacks. An interrupted run resumes.
"""

from collections.abc import Sequence

from benchmarks.harness.options import parser_for
from benchmarks.trees import DEEP, GRAY, JPEG, RGB, TINY, WIDE

STORY_IMAGES = 57_000
SCALE_IMAGES = (57_000, 570_000, 1_000_000)


def main(argv: Sequence[str] | None = None) -> None:
    work = parser_for(__doc__).parse_args(argv).work
    for kind in (GRAY, RGB, JPEG, DEEP, WIDE):
        print(kind.tree(work, kind.distinct))
    print(GRAY.tree(work, STORY_IMAGES))
    for count in SCALE_IMAGES:
        print(TINY.tree(work, count))


if __name__ == "__main__":
    main()
