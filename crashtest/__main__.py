"""Kill and pause the processes of a deployment under load, and check Latchwork's promises.

Exits 1 if a promise was broken, and 2 if the test could not be carried out.
"""

import argparse
import asyncio
import secrets
import shutil
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from crashtest import testimony
from crashtest.checks import judge
from crashtest.evidence import Evidence
from crashtest.report import report
from crashtest.scenes import boundaries, recovery, storm
from crashtest.stage import Stage, open_stage
from crashtest.waiting import Stalled
from latchwork.embedded import StackError

SCENES = {
    "boundaries": "a death at each boundary of each kind of mutation",
    "killed": "how soon a killed worker's runs move on",
    "paused": "how soon a paused worker's runs move on",
    "slow": "slow and blocking tools on healthy workers",
    "storm": "many runs under random faults",
}
PROGRESS_SECONDS = 30


def main() -> int:
    options = _parse()
    if options.judge:
        return _pronounce(Evidence.load(options.judge))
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
        status = _pronounce(evidence, folder / "report.txt")
    finally:
        evidence.save(folder / "evidence.json")
    if status in (0, 130):  # Otherwise someone may want to look at the rows and the histories.
        for data in ("postgres", "temporal"):
            shutil.rmtree(folder / data, ignore_errors=True)
    return status


async def _play(options: argparse.Namespace, evidence: Evidence, folder: Path) -> None:
    _unwind_on_signals()
    started = time.monotonic()
    async with open_stage(evidence, folder) as stage:
        progress = stage.tasks.create_task(_show_progress(stage))
        plays = {
            "boundaries": partial(boundaries.play, stage),
            "killed": partial(recovery.strand, stage, "kill"),
            "paused": partial(recovery.strand, stage, "pause"),
            "slow": partial(recovery.dawdle, stage),
            "storm": partial(storm.play, stage, options.runs, options.faults),
        }
        for scene in dict.fromkeys(options.scenes):
            _say(f"{scene}: {SCENES[scene]}")
            await plays[scene]()
        progress.cancel()
        await testimony.take(stage)
    evidence.seconds = time.monotonic() - started


def _unwind_on_signals() -> None:
    """Only the first counts: a second must not leave a paused process behind."""
    playing = asyncio.current_task()
    assert playing
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        playing.get_loop().add_signal_handler(
            number, lambda: playing.cancelling() or playing.cancel()
        )


async def _show_progress(stage: Stage) -> None:
    evidence = stage.evidence
    while True:
        await asyncio.sleep(PROGRESS_SECONDS)
        over = len(evidence.jobs) - len(stage.attended)
        _say(f"  {over} runs over, {len(stage.attended)} under way, {len(evidence.faults)} faults")


def _pronounce(evidence: Evidence, keep: Path | None = None) -> int:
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
    add("--seed", type=int, default=secrets.randbelow(10**6), help="a new one by default")
    add("--runs", type=int, default=500, help="in the storm (%(default)s)")
    add("--faults", type=int, default=100, help="in the storm (%(default)s)")
    add("--scenes", nargs="+", choices=SCENES, default=SCENES, help="all by default")
    add("--into", type=Path, metavar="FOLDER", help="where the evidence's folder is made")
    add("--judge", type=Path, metavar="FILE", help="only judge an evidence.json again")
    options = parser.parse_args()
    if options.runs < 1 or options.faults < 0:
        parser.error("--runs must be 1 or more, and --faults 0 or more")
    if options.into and not options.into.is_dir():
        parser.error(f"there is no folder {options.into}")
    if options.judge and not options.judge.is_file():
        parser.error(f"there is no file {options.judge}")
    return options


if __name__ == "__main__":
    sys.exit(main())
