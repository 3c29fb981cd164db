"""The folder of unfinished work, which a later run resumes from or clears."""

import os
import time
from collections.abc import Collection

from shrinkpack.store.place import WORK, Place
from shrinkpack.store.publish import ORPHAN_SECONDS


def clear_work(place: Place, ours: Collection[str] = ()) -> None:
    """Remove it all or, where other runs may be at work too, only what is `ours` or old."""
    now, ours = time.time(), set(ours)
    place.delete(
        name
        for name, stat in place.list(WORK).items()
        if place.is_local or name in ours or now - stat.modified > ORPHAN_SECONDS
    )


class Beacon:
    """A file by which a worker on another machine can tell that it sees the very same place."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.name = f"{WORK}/{os.urandom(8).hex()}.beacon"

    def light(self) -> None:
        self.place.write(self.name, [b"shrinkpack"])

    def unreachable(self) -> str | None:
        return None if self.place.stat(self.name) else self.place.label
