"""A semaphore that shares its capacity fairly between callers, whoever asks first or most.

A caller is a *path* of names from the general to the particular, such as a tenant, a principal, an
agent and a tool. Each beginning of a path is a *group*, such as the tenant as a whole. Three rules
decide who gets what:

- What comes free goes to the waiting group that holds least, at each level in turn. Groups that
  hold the same take turns. So a tenant gains nothing by having many principals.
- Anyone may take capacity until only the *reserve* is left. The reserve is for groups that hold
  little, since work that hangs never gives anything back. All of it is open to another tenant, and
  less and less of it to another principal, agent or tool of a tenant that holds much.
- A level can have a ceiling, which none of its groups exceeds even if nobody else is there.
"""

import asyncio
import math
from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

Caller = tuple[str, ...]
"""A path of names. All paths that one `FairShare` is given must have the same length."""

_LITTLE = 1 / 8
"""A group holds little if that is less than this fraction of what is free.

Each group that dips into the reserve thus leaves most of it for the next.
"""


@dataclass(eq=False)
class Claim:
    """A request for some of a `FairShare`. Call `release` in the end, granted or not.

    Attributes:
        caller: Who asks.
        order: Of one caller's claims, the one with the lowest value is granted first.
        size: Returns how much it takes. That can change while it waits.
        granted: Whether it has been granted.
        answered: Set once it has been granted, or released without that.
    """

    _share: "FairShare"
    caller: Caller
    order: float
    size: Callable[[], float]
    granted: bool = False
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    _held: float = 0

    def release(self) -> None:
        """Give back what was granted, or stop waiting. Calling this again does nothing."""
        self._share._release(self)


@dataclass
class _Group:
    """The claims that wait under one beginning of a path.

    Attributes:
        parts: The groups of the next level. The one that was served last is at the end.
        claims: At the last level, the claims in their order.
    """

    parts: dict[Caller, "_Group"] = field(default_factory=dict)
    claims: list[Claim] = field(default_factory=list)


class FairShare:
    """Grants claims on a capacity. It belongs to one event loop.

    Args:
        capacity: How much there is, in any unit.
        reserve: How much of that is kept for groups that hold little.
        ceilings: The most that one group may hold, for each level from the first. None sets none.
    """

    def __init__(
        self, capacity: float, reserve: float = 0, ceilings: Sequence[float | None] = ()
    ) -> None:
        self._free, self._reserve, self._ceilings = capacity, reserve, ceilings
        self._held: dict[Caller, float] = {}
        self._waiting = _Group()

    def claim(
        self, caller: Caller, order: float = 0, size: Callable[[], float] = lambda: 1
    ) -> Claim:
        """Ask for some capacity. The claim is granted before this returns, if there is room for it.

        Args:
            caller: Who asks.
            order: The claim's place among that caller's. Equal ones stay in order of arrival.
            size: Returns how much it takes, as a whole number that is more than 0.
        """
        claim = Claim(self, caller, order, size)
        if self._fits(claim):  # No claim that waits fits, or it would have been granted.
            self._grant(claim)
            return claim
        group = self._waiting
        for name in _groups_of(caller):
            group = group.parts.setdefault(name, _Group())
        insort(group.claims, claim, key=lambda each: each.order)
        return claim

    def _release(self, claim: Claim) -> None:
        if not claim.answered.is_set():
            self._dequeue(self._waiting, claim)
            claim.answered.set()
        elif claim._held:
            self._count(claim.caller, -claim._held)
            claim._held = 0
            while self._free > 0 and (following := next(self._fitting(self._waiting), None)):
                self._dequeue(self._waiting, following, served=True)
                self._grant(following)

    def _fitting(self, group: _Group) -> Iterator[Claim]:
        """Yield the first claim of each of a group's callers, if it fits, in the fair order."""
        if group.claims and self._fits(group.claims[0]):
            yield group.claims[0]
        # When many groups wait, most of them hold nothing, so this rarely gets to the sorting.
        holders = []
        for name, part in group.parts.items():
            if name in self._held:
                holders.append(name)
            else:
                yield from self._fitting(part)
        for name in sorted(holders, key=self._held.__getitem__):
            yield from self._fitting(group.parts[name])

    def _fits(self, claim: Claim) -> bool:
        size, held = claim.size(), [self._held.get(name, 0) for name in _groups_of(claim.caller)]
        if any(most and has + size > most for has, most in zip(held, self._ceilings, strict=False)):
            return False
        left = self._free - size
        return left >= self._reserve or any(
            has < self._free * _LITTLE and left >= math.ceil(self._reserve * level / len(held))
            for level, has in enumerate(held)
        )

    def _grant(self, claim: Claim) -> None:
        claim.granted, claim._held = True, claim.size()
        self._count(claim.caller, claim._held)
        claim.answered.set()

    def _count(self, caller: Caller, change: float) -> None:
        self._free -= change
        for name in _groups_of(caller):
            if held := self._held.pop(name, 0) + change:
                self._held[name] = held

    def _dequeue(self, group: _Group, claim: Claim, level: int = 1, served: bool = False) -> None:
        """Remove a claim and any group that it leaves empty. A group that is served goes last."""
        if level > len(claim.caller):
            group.claims.remove(claim)
            return
        part = group.parts[name := claim.caller[:level]]
        self._dequeue(part, claim, level + 1, served)
        is_empty = not (part.claims or part.parts)
        if served or is_empty:
            del group.parts[name]
        if not is_empty:
            group.parts[name] = part


def _groups_of(caller: Caller) -> list[Caller]:
    return [caller[:length] for length in range(1, len(caller) + 1)]
