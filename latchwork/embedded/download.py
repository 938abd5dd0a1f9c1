"""A script that installs conda-forge packages into a folder, behind a progress bar.

    download.py PREFIX RECEIPT SPEC [SPEC ...]

RECEIPT is written last, so a folder without it is an interrupted attempt. A failure's reason goes
to standard output. This is a process of its own because rattler's threads go on writing after
their task is cancelled, and because it needs its own umask.
"""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

import rattler
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeElapsedColumn


class DownloadBar(rattler.InstallerReporter):
    """Adds up the packages' downloads in one bar."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._task = progress.add_task("", total=None)
        self._sizes: dict[str, int] = {}
        self._packages: dict[int, str] = {}
        self._received: dict[int, int] = {}

    def expect(self, records: list[rattler.RepoDataRecord]) -> None:
        self._sizes = {record.name.normalized: record.size or 0 for record in records}
        self._progress.update(self._task, total=sum(self._sizes.values()))

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        self._packages[operation] = package_name
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        self._progress.update(self._task, completed=sum(self._received.values()))

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        self.on_download_progress(cache_entry, self._sizes[self._packages[cache_entry]], None)


async def install(specs: list[str], prefix: Path, scratch: Path, bar: DownloadBar) -> list[str]:
    records = await rattler.solve(
        [os.environ.get("LATCHWORK_CONDA_MIRROR") or "conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    bar.expect(records)
    await rattler.install(records, prefix, cache_dir=scratch / "packages", reporter=bar)
    return sorted(record.file_name for record in records)


def fetch(prefix: Path, receipt: Path, specs: list[str]) -> None:
    scratch = prefix.with_name(f"{prefix.name}.download")
    columns = "Fetching Temporal and PostgreSQL", BarColumn(), DownloadColumn(), TimeElapsedColumn()
    with (
        Progress(*columns, console=Console(stderr=True)) as progress,
        prefix.with_name(f"{prefix.name}.lock").open("w") as lock,
    ):
        bar = DownloadBar(progress)  # type: ignore[abstract]  # The other callbacks do nothing.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if receipt.exists():
            progress.live.transient = True  # Another process did the work while this one waited.
            return
        for unfinished in (prefix, scratch):
            shutil.rmtree(unfinished, ignore_errors=True)
        installed = asyncio.run(install(specs, prefix, scratch, bar))
        shutil.rmtree(scratch, ignore_errors=True)
        receipt.write_text("\n".join(installed) + "\n")


def main(prefix: str, receipt: str, *specs: str) -> int:
    os.umask(0o022)  # Root's Postgres runs these files as another user.
    try:
        fetch(Path(prefix), Path(receipt), list(specs))
    except KeyboardInterrupt:
        print("The download was interrupted.")
        return 130
    except Exception as error:  # rattler's many errors share no narrower base.
        print(error)
        return 1
    return 0


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(status)  # Finalising the interpreter under rattler's live threads is not safe.
