"""The `lost_commits` scene: fail over to an asynchronous replica that lacks the last commits.

The replica is cut off while some runs wait. Those runs then go on, to different points of a
mutation, and the workers stay up throughout. After the failover the rows show none of that.

Such a failover halts every open run, so this scene has to come before any that leaves one.
"""

import time
from dataclasses import replace

from crashtest.jobs import HELD, Job, PlannedCall
from crashtest.kinds import TENANTS, TOOLSET
from crashtest.testbed import Testbed
from crashtest.waiting import until


async def play(testbed: Testbed) -> None:
    """Let mutations run while the replica hears nothing, and then promote it.

    Args:
        testbed: The deployment and its simulated surroundings.
    """
    cluster, evidence, external = testbed.cluster, testbed.evidence, testbed.external
    await cluster.start(cluster.workers)
    replica = await cluster.add_replica(synchronous=False)
    # The replica will show the last of these runs in a read, and the others awaiting an approval.
    done = Job.of_one_call("lost result", "by_person")
    read = PlannedCall("long_read", "lost read", "lost read", before=HELD)
    payment = PlannedCall("by_rule", "lost proposal", "lost proposal", after=HELD)
    held = [
        Job.of_one_call("lost start before the effect", "by_person", before=HELD),
        Job.of_one_call("lost start after the effect", "by_person", after=HELD),
        replace(Job.of_one_call("lost in a tenant", "by_person", after=HELD), tenant=TENANTS[0]),
        replace(Job.of_one_call("lost in a toolset", "by_person", after=HELD), agent=TOOLSET),
        Job("lost proposal", [[read], [payment]]),
    ]
    jobs = [done, *held]

    def all_wait() -> bool:
        runs = [users.run for users in testbed.active_jobs.values()]
        waiting = [run for run in runs if run and run.status == "waiting"]
        return len(waiting) == len(jobs) - 1 and bool(external.executions(read.ref))

    def all_are_held() -> bool:
        begun = {each.job for each in external.under_way() if each.ref != read.ref}
        return len(begun) == len(held) and done.name not in testbed.active_jobs

    testbed.people_are_in.clear()
    testbed.begin(jobs)
    await until("the runs were waiting", all_wait)
    await replica.cut_off()
    external.release()
    testbed.people_are_in.set()
    await until("the mutations had begun", all_are_held)
    await cluster.fail_over(replica)
    evidence.lost_commits = dict.fromkeys((job.name for job in jobs), time.time())
    external.release()
    testbed.follow(done)  # Its users had seen it end, and are now told that it is open again.
    await testbed.until_at_most(0)
