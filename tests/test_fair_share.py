"""The semaphore with which workers and dispatchers are shared between callers."""

import random
from collections import Counter

from latchwork.fair_share import FairShare


def granted(claims):
    return [claim for claim in claims if claim.granted]


def flood(share, caller, count=200):
    return [share.claim(caller) for _ in range(count)]


def test_a_lone_caller_gets_all_but_the_reserve():
    assert len(granted(flood(FairShare(100, 10), ("acme", "ann")))) == 90


def test_several_callers_that_never_give_back_leave_room_for_the_next():
    share = FairShare(1200, 120)
    for number in range(20):
        assert granted(flood(share, (f"tenant{number}", "ann"), 2000))


def test_a_tenant_cannot_take_the_whole_reserve_with_many_principals():
    share = FairShare(100, 10)
    flood(share, ("acme", "ann"))
    colleagues = [share.claim(("acme", f"user{number}")) for number in range(50)]

    assert len(granted(colleagues)) == 5
    assert share.claim(("globex", "bob")).granted


def test_what_comes_free_is_shared_by_tenant_and_then_by_principal():
    share = FairShare(12)
    first = flood(share, ("early", "eve"), 12)
    callers = [("acme", "ann"), ("acme", "al"), ("acme", "amy"), ("globex", "bob")]
    waiting = [claim for caller in callers for claim in flood(share, caller)]
    for claim in first:
        claim.release()

    assert Counter(claim.caller[1] for claim in granted(waiting)) == {
        "ann": 2,
        "al": 2,
        "amy": 2,
        "bob": 6,
    }


def test_callers_take_turns_at_a_single_place_and_each_keeps_its_own_order():
    share, served = FairShare(1), []
    holder = share.claim(("first",))
    waiting = [share.claim((name,), order) for name in "ab" for order in (2, 1)]
    while waiting:
        holder.release()
        [holder] = granted(waiting)
        waiting.remove(holder)
        served.append((*holder.caller, holder.order))

    assert served == [("a", 1), ("b", 1), ("a", 2), ("b", 2)]


def test_ceilings_hold_even_for_a_lone_caller():
    share = FairShare(100, 10, ceilings=(5, 3))
    counts = [len(granted(flood(share, ("acme", name)))) for name in ("ann", "al", "amy")]

    assert counts == [3, 2, 0]


def test_nothing_is_lost_or_granted_twice_whatever_the_order():
    chance, share, open_claims = random.Random(20), FairShare(40, 8), {}
    for _ in range(5000):
        if open_claims and chance.random() < 0.48:
            claim = chance.choice(list(open_claims))
            del open_claims[claim]
            claim.release()
            claim.release()
        else:
            caller, size = (chance.choice("abc"), chance.choice("xyz")), chance.randint(1, 4)
            open_claims[share.claim(caller, chance.random(), lambda size=size: size)] = size
        held = sum(open_claims[claim] for claim in granted(open_claims))
        assert held <= 40
        assert held > 28 or len(granted(open_claims)) == len(open_claims)
    for claim in open_claims:
        claim.release()

    assert len(granted(flood(share, ("a", "x")))) == 32
