"""This module turns the members of an archive into the tree that unpacking it would give."""

import posixpath
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator

from shrinkpack.errors import DataError, Failure, Problem, counted, some
from shrinkpack.imaging.decoders import is_image_name, may_be_image
from shrinkpack.inventory import File, base_name, with_parents
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.listing import DANGLING, NOT_REGULAR, Listing, is_hidden

MAX_EXPANSION = 200  # An archive may expand to this many times its size. Photographs reach about 3.
REPLACED = "replaced by a later member"

_UNUSUAL = re.compile(r"^[./]|[:\\]|/[./]|/$")  # A name with one of these may not be a plain path.
_MOST_HOPS = 40  # Linux follows as many links in a row.

Member = File | Failure | str | None  # It is a file, why one is refused, a link's target, or irregular.


class Members:
    def __init__(self, label: str) -> None:
        self.listing = Listing()
        self._label = label
        self._members: dict[str, Member] = {}
        self._folders: set[str] = set()
        self._replaced: list[str] = []

    def add(self, name: str, member: Member) -> None:
        self.listing.seen += 1
        if not (path := inside(name)):
            self.listing.refuse(name, "its name leads outside the archive")
            return
        if path in self._members:
            self.listing.ignored[REPLACED] += 1
            old = self._members[path]
            if not (isinstance(old, File) and isinstance(member, File) and old.stamp == member.stamp):
                self._replaced.append(path)
        self._members[path] = member

    def add_folder(self, name: str) -> None:
        self._folders.add(inside(name))

    def add_hard_link(self, name: str, target: str) -> None:
        """Add a hard link. It keeps the content that its target has now, whatever is appended later."""
        self.add(name, self._members.get(inside(target), Failure(DANGLING)))

    def warn(self, kind: str, message: str) -> None:
        self.listing.warnings.append(Problem(kind, (), f"{self._label}: {message}"))

    def finish(self) -> Listing:
        members, listing, files = dict(self._follow_links()), self.listing, []
        wrapper = listing.wrapper = _wrapper({path for path, member in members.items() if isinstance(member, File)})
        for path, member in members.items():
            if isinstance(member, File):
                files.append(member._replace(path=path.removeprefix(wrapper)))
            elif isinstance(member, Failure):
                listing.refuse(path.removeprefix(wrapper), member.cause)
            else:
                listing.ignored[NOT_REGULAR] += 1
        listing.add_all(files, (folder[len(wrapper) :] for folder in self._folders if folder.startswith(wrapper)))
        if replaced := [path for path in self._replaced if not is_hidden(path)]:
            self.warn(
                "replaced_member",
                f"later members of the same name replace {counted(len(replaced), 'member')}, as unpacking would: "
                f"{some(replaced)}. To keep them all, give each a name of its own.",
            )
        return listing

    def _follow_links(self) -> Iterator[tuple[str, Member]]:
        """Yield every member but the links, and what those lead to under their own names."""
        # Each has its name, the link that it is, and the folders on the way.
        links: deque[tuple[str, str, tuple[str, ...]]]
        links = deque((path, path, ("",)) for path, member in self._members.items() if isinstance(member, str))
        yield from ((path, member) for path, member in self._members.items() if not isinstance(member, str))
        folders = with_parents([*self._folders, *map(posixpath.dirname, self._members)]) if links else set()
        names = sorted([*self._members, *folders]) if links else []
        while links:
            path, link, above = links.popleft()
            real, above = self._resolve(link), (*above, posixpath.dirname(link))
            if real is None or (real and real not in folders):
                yield path, self._members.get(real or "", Failure(DANGLING))
                continue
            self.listing.seen -= 1  # It stands for a folder.
            if not real or any(f"{folder}/".startswith(f"{real}/") for folder in above):
                self.listing.note_loop(path)
                continue
            self._folders.add(path)
            for name in names[bisect_left(names, f"{real}/") : bisect_left(names, f"{real}0")]:
                copy = path + name[len(real) :]
                self.listing.seen += name not in folders
                if name in folders:
                    self._folders.add(copy)
                elif isinstance(self._members[name], str):
                    links.append((copy, name, above))
                else:
                    yield copy, self._members[name]
            if self.listing.seen + len(self._folders) > MAX_EXPANSION * len(names):
                raise DataError(
                    f"{self._label}: its links multiply its members over {MAX_EXPANSION} times, which is the limit. "
                    "If you trust it, unpack it and name the folder."
                )

    def _resolve(self, link: str) -> str | None:
        """Return the path without links, or None if it leaves the archive or never ends."""
        done: list[str] = []
        left, hops = link.split("/")[::-1], 0
        while left:
            if (part := left.pop()) == "..":
                if not done:
                    return None
                done.pop()
            elif isinstance(target := self._members.get("/".join([*done, part])), str):
                if (hops := hops + 1) > _MOST_HOPS or target.startswith("/"):
                    return None
                left += target.split("/")[::-1]
            elif part not in ("", "."):
                done.append(part)
        return "/".join(done)


def inside(name: str) -> str:
    """Return the path of a member, or "" if that leads outside the archive."""
    if not _UNUSUAL.search(name):
        return name
    parts = [part for part in name.split("/") if part not in ("", ".")]
    is_outside = ".." in name.replace("\\", "/").split("/") or (parts and parts[0][1:2] == ":")
    return "" if is_outside else "/".join(parts)


def _wrapper(files: set[str]) -> str:
    """Return the folders round everything, such as "cifar10/". A lone split or class folder is no wrapping."""
    shown = [path for path in files if not is_hidden(path)]
    paths = list(filter(is_image_name, shown)) or [path for path in shown if may_be_image(base_name(path))]
    shared = posixpath.commonpath([posixpath.dirname(path) for path in paths]) if paths else ""
    wrapper = ""
    for depth, folder in enumerate(shared.split("/") if shared else []):
        inner = f"{wrapper}{folder}/"
        is_class = depth and any("/" not in path[len(inner) :] for path in paths)
        beside_table = any(f"{wrapper}metadata.{extension}" in files for extension in ("csv", "jsonl"))
        if folder.lower() in SPLIT_NAMES or is_class or beside_table:
            break
        wrapper = inner
    return wrapper
