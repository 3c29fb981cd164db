"""`shrink` and `export` write into a folder that may hold other people's files, and touch only their own."""

import os
from collections.abc import Collection, Iterable
from dataclasses import replace

from shrinkpack.digests import digest
from shrinkpack.errors import DataError, some
from shrinkpack.sources.tree.output_index import OutputFile, OutputIndex, load_index
from shrinkpack.store.local import LocalStorage
from shrinkpack.store.publish import clear_work
from shrinkpack.store.storage import Stat, Storage


class OutputFolder:
    """This keeps the index of the files in OUT that are ours.

    A file is entered before it is written, so that the next run knows it for its own even if this one is killed.

    Attributes:
        old: The index as the last run left it.
        files: Our files as they are now, by name.
        present: The files that exist in the folders that this run or the last one uses.
    """

    def __init__(self, storage: Storage, index_name: str, needed: Iterable[str]) -> None:
        self._storage, self._index_name = storage, index_name
        self.old = load_index(storage, index_name) or OutputIndex()
        self.files = dict(self.old.outputs)
        self.folders = _folders_of([*needed, *self.files])
        self.present: dict[str, Stat] = {}
        for folder in self.folders:
            self.present |= storage.list(folder)

    def is_intact(self, name: str) -> bool:
        """Say whether one of our files is as we wrote it. One that was entered and never recorded counts as such."""
        file, found = self.files[name], self.present.get(name)
        if not found:
            return False
        return not file.digest or file.stamp == found.stamp.hex() or file.digest == digest(self._storage.read(name))

    def disown_edited(self) -> None:
        """Treat our files that have been edited since as someone else's."""
        self.files = {name: file for name, file in self.files.items() if self.is_intact(name)}

    def refuse_foreign(self, needed: Iterable[str]) -> None:
        """Raise DataError if any of these names is taken by something that is not ours."""
        ours = {name.casefold() for name in self.files}

        def is_taken(name: str) -> bool:
            if name in self.present or not isinstance(self._storage, LocalStorage):
                return name in self.present
            # This finds folders, broken links, and A.png on a file system that takes it for a.png.
            return name.casefold() not in ours and os.path.lexists(os.path.join(self._storage.root, name))

        if taken := sorted(name for name in needed if name not in self.files and is_taken(name)):
            raise DataError(
                f"{self._storage.label} holds files that shrinkpack did not write, or that have been edited since, "
                f"under names that it needs: {some(taken)}. Move them away, or name another OUT."
            )

    def stale(self, needed: Collection[str]) -> list[str]:
        """Return our files that are no longer needed. Any that has been edited is left out, and so stays."""
        return [name for name in self.files if name not in needed and self.is_intact(name)]

    def save(self) -> None:
        """Store the index, marked as unfinished."""
        self._write(replace(self.old, finished=False, outputs=self.files))

    def finish(self, index: OutputIndex, stale: Collection[str]) -> None:
        """Remove the stale files, and store the final index."""
        self._storage.delete(stale)
        self._storage.remove_empty(_folders_of(stale) | set(self.old.folders))
        self._storage.make_folders(index.folders)
        self._write(index)
        clear_work(self._storage)

    def enter(self, name: str, origin: str = "") -> None:
        """Note that a file is about to be written."""
        self.files[name] = OutputFile(origin)

    def _write(self, index: OutputIndex) -> None:
        self._storage.write(self._index_name, [index.to_bytes()])


def _folders_of(names: Iterable[str]) -> set[str]:
    return {name.rpartition("/")[0] for name in names}
