"""Record the fixtures of a release, with that release's own code.

The commit is checked out in a temporary folder, where the scenario in
tests/release/fixtures/COMMIT/scenario is run. A commit that has no scenario yet is given a copy of
the one from the latest release before it. docs/releases.md has the whole procedure.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
TESTS = Path("tests/release")
FIXTURES = TESTS / "fixtures"
PARTS = ("data", "manual")
NO_CACHES = shutil.ignore_patterns("__pycache__")


def main() -> None:
    """Record the release that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ref", help="the release's commit or tag")
    parser.add_argument("--replace", action="store_true", help="record over existing fixtures")
    parser.add_argument("--only", choices=PARTS, help="record one part, and keep the other")
    parser.add_argument(
        "--python",
        type=Path,
        help="an interpreter that has the release's dependencies; by default they are installed",
    )
    options = parser.parse_args()

    commit = _git("rev-parse", "--verify", f"{options.ref}^{{commit}}").decode().strip()
    folder = ROOT / FIXTURES / commit[:7]
    if (folder / "facts").exists() and not options.replace:
        sys.exit(f"{folder.name} is already recorded. Give --replace to record it again.")
    scenario = folder / "scenario" if (folder / "scenario").exists() else _latest_scenario(commit)

    with TemporaryDirectory(prefix="latchwork-release-") as temporary:
        checkout = Path(temporary).resolve()
        draft = _check_out(commit, checkout) / folder.name
        if folder.exists():
            shutil.copytree(folder, draft, ignore=NO_CACHES)
        shutil.copytree(scenario, draft / "scenario", ignore=NO_CACHES, dirs_exist_ok=True)
        if not options.python:
            _run("make", ".venv/.synced", cwd=checkout)
        python = (options.python or checkout / ".venv/bin/python").absolute()
        parts = [options.only] if options.only else PARTS
        recorder = (python, "-m", "tests.release.recording", folder.name, *parts)
        _run(*recorder, cwd=checkout, PYTHONPATH=str(checkout))
        shutil.copytree(
            draft, folder, ignore=NO_CACHES, copy_function=_copy_if_newer, dirs_exist_ok=True
        )
    print(f"Recorded {FIXTURES / folder.name}.")


def _check_out(commit: str, checkout: Path) -> Path:
    """Unpack the commit, give it today's recorder, and return its empty folder of fixtures."""
    subprocess.run(["tar", "-x"], input=_git("archive", commit), cwd=checkout, check=True)
    shutil.rmtree(checkout / TESTS, ignore_errors=True)
    (checkout / FIXTURES).mkdir(parents=True)
    for module in (ROOT / TESTS).glob("*.py"):
        shutil.copy(module, checkout / TESTS)
    return checkout / FIXTURES


def _latest_scenario(commit: str) -> Path:
    for ancestor in _git("rev-list", commit).decode().split():
        if (scenario := ROOT / FIXTURES / ancestor[:7] / "scenario").exists():
            return scenario
    sys.exit(f"No release before {commit[:7]} has a scenario to start from.")


def _copy_if_newer(source: str, target: str) -> None:
    """Leave alone the files that were not recorded, which may have been edited meanwhile."""
    if not Path(target).exists() or Path(source).stat().st_mtime > Path(target).stat().st_mtime:
        shutil.copy2(source, target)


def _git(*words: str) -> bytes:
    done = subprocess.run(["git", *words], cwd=ROOT, capture_output=True)
    if done.returncode:
        sys.exit(f"`git {' '.join(words)}` failed: {done.stderr.decode().strip()}")
    return done.stdout


def _run(*command: str | Path, cwd: Path, **variables: str) -> None:
    if subprocess.run(command, cwd=cwd, env=os.environ | variables).returncode:
        sys.exit("The recording failed, so no fixture was changed.")


if __name__ == "__main__":
    main()
