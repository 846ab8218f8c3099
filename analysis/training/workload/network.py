"""How long data takes between devices. Ranks are in Megatron's order: TP, then DP, then PP."""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass

from ....core.sizes import MIB


@dataclass(frozen=True)
class Link:
    """A bandwidth for each size of message, from that size up."""

    sizes_mib: tuple[float, ...]
    mib_per_ms: tuple[float, ...]

    def speed(self, size_mib: float) -> float:
        """Return MiB per microsecond."""
        return self.mib_per_ms[max(0, bisect_right(self.sizes_mib, size_mib) - 1)] / 1000

    def tinker_speed(self, size_mib: float) -> float:
        """Tinker takes the sizes for 1, 2, 4... and reads one column too low."""
        column = int(math.log2(max(size_mib, 2))) - 1
        return self.mib_per_ms[min(column, len(self.mib_per_ms) - 1)] / 1000


@dataclass(frozen=True)
class Network:
    intra_node: Link
    inter_node: Link
    devices: int
    devices_per_node: int
    memory_mib_per_us: float
    """A device's own memory, which bounds the optimizer's step."""
    latency_us: float = 0
    """A measured table has the latency in its bandwidths."""

    def stage_transfer_us(self, size_mib: float, sender: int, receiver: int, width: int) -> float:
        """Time a send between stages of `width` devices. The slowest pair decides."""
        first, last = min(sender, receiver) * width, (max(sender, receiver) + 1) * width - 1
        is_local = first // self.devices_per_node == last // self.devices_per_node
        link = self.intra_node if is_local else self.inter_node
        return self.latency_us + size_mib / link.speed(size_mib)

    def tinker_transfer_us(self, size_mib: float, sender: int, receiver: int, width: int) -> float:
        """Tinker leaves a node only where the devices before the boundary fill whole nodes."""
        is_local = max(sender, receiver) * width % self.devices_per_node
        return size_mib / (self.intra_node if is_local else self.inter_node).tinker_speed(size_mib)

    def gather_us(self, size_mib: float, members: int, stride: int = 1) -> float:
        """Time an all-gather to `size_mib`, or a reduce-scatter from it. An all-reduce is both.

        Members are `stride` ranks apart. The ring leaves a node by the links of all members there.
        """
        if members == 1 or not size_mib:
            return 0
        speed = self.intra_node.speed(size_mib)
        if (neighbours := self._neighbours(members, stride)) < members:
            speed = min(speed, neighbours * self.inter_node.speed(size_mib))
        return self.latency_us * math.log2(members) + size_mib * (1 - 1 / members) / speed

    def all_to_all_us(self, size_mib: float, members: int, stride: int) -> float:
        """Time every member's sending an equal part of its `size_mib` to each of the others."""
        if members == 1:
            return 0
        neighbours = self._neighbours(members, stride)
        near = (neighbours - 1) / self.intra_node.speed(size_mib)
        far = (members - neighbours) / self.inter_node.speed(size_mib)
        return self.latency_us * math.log2(members) + size_mib / members * max(near, far)

    def _neighbours(self, members: int, stride: int) -> int:
        """Count the members that one node holds, where the groups lie worst."""
        if self.devices <= self.devices_per_node:
            return members
        return max(1, math.gcd(members * stride, self.devices_per_node) // stride)


def mib_per_us(gb_per_s: float) -> float:
    """Turn a data sheet's decimal figure into the planner's unit."""
    return gb_per_s * 1e3 / MIB
