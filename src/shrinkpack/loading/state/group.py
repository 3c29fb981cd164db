"""The ranks that share a Loader's epochs have one seed and one generation, and each takes its own part."""

from dataclasses import replace

import torch

from shrinkpack.errors import UsageError, whole_number
from shrinkpack.loading.common.ranks import Ranks
from shrinkpack.loading.options import LoaderOptions
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.sampling.order import Order
from shrinkpack.loading.sampling.sampler import Sampler
from shrinkpack.loading.state import agreement


class Group:
    """The arguments are the Loader's. A process group may start after it is made, so the ranks are looked up anew."""

    def __init__(self, rank: int | None, world_size: int | None, seed: int | None) -> None:
        self.seed = torch.initial_seed() if seed is None else whole_number("seed", seed)
        self.has_own_seed = seed is not None
        self.is_given = rank is not None or world_size is not None
        self.is_gathered = False  # Accelerate gathers the ranks' batches, and drops the repeats at their end
        self.joined = Ranks.find(rank, world_size)  # the ranks that last agreed
        self._given = rank, world_size
        self._ranks_per_model = 1
        self._sampler_divides = False

    @property
    def ranks(self) -> Ranks:
        return self.joined if self.joined.connected else Ranks.find(*self._given).grouped(self._ranks_per_model)

    def use_accelerate(self, ranks_per_model: int) -> None:
        """Let Accelerate gather the batches. Neighbours that hold one model between them get the same ones."""
        if not self.is_gathered and not self.is_given:
            self._ranks_per_model = ranks_per_model
            self.joined = self.joined.grouped(ranks_per_model)
        self.is_gathered = True

    def join(self, mapped: MappedSplit, options: LoaderOptions, device: torch.device, *, may_move: bool) -> MappedSplit:
        """Agree with the other ranks on the seed and the rows, and return the generation that all will read."""
        ranks = self.joined = self.ranks
        if ranks.world_size == 1 and not ranks.connected:
            return mapped
        seed = agreement.agree_on_seed(ranks, self.seed, device, is_chosen=self.has_own_seed)
        self.seed, self.has_own_seed = seed, self.has_own_seed and seed == self.seed
        agreement.agree_on_rows(ranks, options, device)
        mapped = agreement.agree_on_data(ranks, mapped, device, may_move=may_move)
        if given := options.own_sampler:
            rows = options.rows(len(mapped))
            count = len(mapped if rows is None else rows)
            self._sampler_divides = agreement.sampler_divides(ranks, given, count, device)
        return mapped

    def own_part(self, sampler: Sampler, options: LoaderOptions, *, is_held_out: bool) -> Sampler:
        """Turn the sampler of a whole epoch into this rank's."""
        rank, world_size, _ = self.ranks
        if world_size == 1 or self._sampler_divides:  # the rank still seeds the augmentation
            return replace(sampler, rank=rank, is_gathered=self.is_gathered and world_size == 1)
        sampler = replace(sampler, rank=rank, world_size=world_size)
        if self.is_gathered:
            is_even = isinstance(sampler, Order) and sampler.total % world_size == 0
            if not options.pads_ranks and not is_even:
                raise UsageError(
                    "With pad_ranks=False the processes can get unequal numbers of samples, which Accelerate cannot "
                    "gather. Leave pad_ranks out: gather_for_metrics drops the repeats by itself."
                )
            # Equal lengths cost buckets a few small batches, which would harm training.
            return replace(sampler, is_gathered=is_held_out or not (options.buckets and options.shuffle))
        if is_held_out and options.pad_ranks is None and not options.is_drawn:  # a repeat would change a score
            return replace(sampler, pad_ranks=False, halves=True)
        return sampler
