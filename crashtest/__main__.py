"""Make the processes and the network of a deployment fail, and check Latchwork's promises.

Exits 1 if a promise was broken, and 2 if the test could not be carried out.
"""

import argparse
import asyncio
import math
import secrets
import shutil
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from crashtest import final_state
from crashtest.checks import judge
from crashtest.evidence import Evidence
from crashtest.report import report
from crashtest.scenes import boundaries, lost_commits, network, recovery, storm, waits
from crashtest.testbed import Testbed, open_testbed
from crashtest.waiting import Stalled
from latchwork.embedded import StackError

SCENES = {
    "boundaries": "kill the workers at each boundary of each kind of mutation",
    "killed": "time how soon a killed worker's runs move on",
    "paused": "time how soon a paused worker's runs move on",
    "failover": "time the same across a failover to a synchronous replica",
    "lost_commits": "fail over to a replica that lacks the last commits",
    "network": "time how soon runs move on after each fault of the network",
    "slow": "run slow and blocking tools on healthy workers",
    "waits": "crash while calls wait for callbacks and timers, in two tenants",
    "storm": "start many runs under random faults",
}
"""The scenes, in the order in which they are played."""
PROGRESS_SECONDS = 30


def main() -> int:
    """Play the chosen scenes and print the report, or only check saved evidence.

    Returns:
        The exit status: 0 if every promise held, 1 if one was broken, 2 if the test could not be
        carried out, and 130 if it was interrupted.
    """
    options = _parse()
    if options.judge:
        return _print_verdict(Evidence.load(options.judge))
    folder = Path(tempfile.mkdtemp(prefix="latchwork-crash-", dir=options.into)).resolve()
    evidence = Evidence(options.seed)
    _say(f"Seed {evidence.seed}. The evidence and the logs go to {folder}")
    status = 2
    try:
        asyncio.run(_play(options, evidence, folder))
    except* (Stalled, StackError) as errors:
        _say(f"The test could not go on. {_first(errors)}")
    except* asyncio.CancelledError:
        _say("Interrupted. Every process is stopped.")
        status = 130
    else:
        status = _print_verdict(evidence, folder / "report.txt")
    finally:
        evidence.save(folder / "evidence.json")
    if status in (0, 130):  # After a failure, both servers' data is kept for debugging.
        for data in ("postgres", "replicas", "temporal"):
            shutil.rmtree(folder / data, ignore_errors=True)
    return status


async def _play(options: argparse.Namespace, evidence: Evidence, folder: Path) -> None:
    _cancel_on_signals()
    started = time.monotonic()
    async with open_testbed(evidence, folder) as testbed:
        progress = testbed.tasks.create_task(_show_progress(testbed))
        plays = {
            "boundaries": partial(boundaries.play, testbed),
            "killed": partial(recovery.interrupt_worker, testbed, "kill"),
            "paused": partial(recovery.interrupt_worker, testbed, "pause"),
            "failover": partial(recovery.interrupt_worker, testbed, "failover"),
            "lost_commits": partial(lost_commits.play, testbed),
            "network": partial(network.play, testbed),
            "slow": partial(recovery.run_slow_calls, testbed),
            "waits": partial(waits.play, testbed),
            "storm": partial(storm.play, testbed, options.runs, options.faults, options.longest),
        }
        for scene in filter(options.scenes.__contains__, SCENES):
            _say(f"{time.monotonic() - started:3.0f} s  {scene}: {SCENES[scene]}")
            await plays[scene]()
        progress.cancel()
        await final_state.collect(testbed)
    evidence.seconds = time.monotonic() - started


def _cancel_on_signals() -> None:
    """Cancel the current task on the first signal, and ignore any further ones.

    A second cancellation would interrupt the cleanup, and could leave a paused process behind.
    """
    playing = asyncio.current_task()
    assert playing
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        playing.get_loop().add_signal_handler(
            number, lambda: playing.cancelling() or playing.cancel()
        )


async def _show_progress(testbed: Testbed) -> None:
    evidence = testbed.evidence
    while True:
        await asyncio.sleep(PROGRESS_SECONDS)
        active = len(testbed.active_jobs)
        finished = len(evidence.jobs) - active
        _say(f"  {finished} runs finished, {active} under way, {len(evidence.faults)} faults")


def _print_verdict(evidence: Evidence, keep: Path | None = None) -> int:
    """Run the checks, print the report, save it to `keep`, and return the exit status."""
    verdict = judge(evidence)
    print(text := report(evidence, verdict))
    if keep:
        keep.write_text(f"{text}\n")
    return int(any(verdict.values()))


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m crashtest", description=__doc__)
    add = parser.add_argument
    add(
        "--seed",
        type=int,
        default=secrets.randbelow(10**6),
        help="the random seed (a new one by default)",
    )
    add("--runs", type=int, default=200, help="how many runs in the storm (%(default)s)")
    add("--faults", type=int, default=50, help="how many faults in the storm (%(default)s)")
    add(
        "--longest",
        type=float,
        default=math.inf,
        metavar="SECONDS",
        help="the longest that a fault in the storm lasts, or waits for work to hit (no limit)",
    )
    add(
        "--scenes",
        nargs="+",
        choices=SCENES,
        default=SCENES,
        help="the scenes to play (all by default)",
    )
    add("--into", type=Path, metavar="FOLDER", help="where to make the folder for the evidence")
    add("--judge", type=Path, metavar="FILE", help="check a saved evidence.json, and run nothing")
    options = parser.parse_args()
    if options.runs < 1 or options.faults < 0 or options.longest < 0:
        parser.error("--runs must be 1 or more, and --faults and --longest 0 or more")
    if options.into and not options.into.is_dir():
        parser.error(f"there is no folder {options.into}")
    if options.judge and not options.judge.is_file():
        parser.error(f"there is no file {options.judge}")
    return options


if __name__ == "__main__":
    sys.exit(main())
