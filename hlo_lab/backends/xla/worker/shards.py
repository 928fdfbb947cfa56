"""Cuts a global array into the shards of its partitions, and joins them again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tiling:
    """Which partition holds which piece of an array."""

    pieces: Sequence[int] = ()
    """Of each dimension, and then of any copies. Empty if each partition has the whole."""
    partitions: Sequence[int] = ()
    """The holder of each piece, row by row."""

    def cut(self, whole: NDArray[Any], partition: int) -> NDArray[Any]:
        """One partition's shard. One that sticks out is filled up with zeros."""
        if not self.pieces:
            return whole
        sizes = [-(-size // n) for size, n in zip(whole.shape, self.pieces, strict=False)]
        shard, part = np.zeros(sizes, whole.dtype), whole[self._block(partition, sizes)]
        shard[tuple(map(slice, part.shape))] = part
        return shard

    def join(self, shards: Sequence[Any], sizes: Sequence[int], partition: int) -> NDArray[Any]:
        """The array as one partition has it. Of several copies of a piece, it takes its own."""
        if not self.pieces:
            return np.asarray(shards[self.partitions[0] if self.partitions else partition])
        whole = np.empty(sizes, shards[0].dtype)
        copies = math.prod(self.pieces[len(sizes) :])
        for holder in self.partitions[self.partitions.index(partition) % copies :: copies]:
            shard = np.asarray(shards[holder])
            block = self._block(holder, shard.shape)
            whole[block] = shard[tuple(map(slice, whole[block].shape))]
        return whole

    def copies_agree(self, shards: Sequence[Any]) -> bool:
        """Whether the copies of each piece are equal. Under a manual sharding they need not be."""
        if self.partitions and not self.pieces:
            return True
        copies = math.prod(self.pieces[shards[0].ndim :]) if self.pieces else len(shards)
        holders = np.reshape(self.partitions or range(len(shards)), (-1, copies))
        return all(
            np.asarray(shards[other]).tobytes() == np.asarray(shards[first]).tobytes()
            for first, *others in holders
            for other in others
        )

    def _block(self, partition: int, sizes: Sequence[int]) -> tuple[slice, ...]:
        place = np.unravel_index(self.partitions.index(partition), self.pieces)
        return tuple(slice(n * size, (n + 1) * size) for n, size in zip(place, sizes, strict=False))
