"""A Loader opens the generation that its row numbers were counted in, and moves on only where that is safe."""

from collections.abc import Callable
from typing import Any, NamedTuple

from shrinkpack.errors import UsageError
from shrinkpack.loading.options import LoaderOptions
from shrinkpack.loading.rows.compatibility import change_of_meaning
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.numbers import Origin, for_scoring, origin_of_fold, origin_of_plain_numbers, own_generation


class OpenSplit(NamedTuple):
    """This is the generation of a split that a Loader has open."""

    stored: MappedSplit
    is_held_out_fold: bool
    may_move: bool  # nothing ties the Loader to this generation, so ranks that opened others may all take the newest

    @classmethod
    def open(
        cls, opening: Callable[[Any], MappedSplit], generation: Any, numbers: object, options: LoaderOptions
    ) -> "OpenSplit":
        """Open the given generation, or else the one in which `numbers` were counted, or else the newest."""
        mapped = opening(generation)
        if not options.counts_rows:
            return cls(mapped, False, generation is None)
        origin = origin_of_fold(numbers, mapped, is_shuffled=bool(options.shuffle))
        if generation is None and (origin := origin or origin_of_plain_numbers(mapped)):
            mapped = own_generation(origin, mapped, opening)
        elif origin and not origin.fits(mapped):
            raise origin.refusal(mapped, "Leave out generation, and the Loader opens theirs.")
        return cls(mapped, bool(origin and origin.is_held_out), False)

    def for_rows(self, numbers: object, remedy: str, *, is_shuffled: bool) -> "OpenSplit":
        """Return this generation as it serves these row numbers. A fold of another generation is refused."""
        origin = origin_of_fold(numbers, self.stored, is_shuffled=is_shuffled)
        if origin and not origin.fits(self.stored):
            raise origin.refusal(self.stored, remedy)
        return self._replace(is_held_out_fold=bool(origin and origin.is_held_out))

    def is_held_out(self, options: LoaderOptions) -> bool:
        """Say whether the samples are there to be scored."""
        return self._is_held_out_part(options) or "train" not in self.stored.name.lower()

    def _is_held_out_part(self, options: LoaderOptions) -> bool:
        """A Subset is taken to be held out, as such a fold is, if it is read in order."""
        own = options.own_sampler
        is_in_order = own.is_in_order if own else not (options.shuffle or options.is_drawn)
        return self.is_held_out_fold or (options.subset is not None and is_in_order)

    def to_read(self, options: LoaderOptions) -> MappedSplit:
        """Return the rows to make batches of, which for a held-out part are those from before baking."""
        if self._is_held_out_part(options):
            return for_scoring(self.stored, may_differ=bool(options.composes or options.buckets))
        return self.stored

    def moved_to(self, mapped: MappedSplit, options: LoaderOptions) -> "OpenSplit":
        """Return another generation, unless row numbers would mean other samples there, or labels other things."""
        if change := change_of_meaning(self.stored.manifest, mapped.manifest, mapped.split):
            raise UsageError(f"Its targets would not mean what they did: {change}. Make a new Loader to move.")
        if options.counts_rows and not Origin.of(self.stored).fits(mapped):
            raise UsageError(
                f"Generation {mapped.generation_number} has other rows, so indices, weights, a Subset or a sampler "
                "would point at other samples. Make a new Loader to move."
            )
        return self._replace(stored=mapped)
