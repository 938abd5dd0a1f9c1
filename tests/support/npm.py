"""Packages from npm, for tests against the other side's own JavaScript code."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def node_of_at_least(major):
    """Return the path of a Node.js that is new enough: the one that .ci/run installs, or PATH's."""
    for node in filter(None, map(shutil.which, (Path(sys.prefix, "node/bin/node"), "node"))):
        if int(subprocess.check_output([node, "--version"])[1:].split(b".")[0]) >= major:
            return node
    return _do_without(f"Node.js {major} or later")


def _do_without(programs):
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    stop(f"This test needs {programs}.")


def install_npm_packages(pytestconfig, pinned):
    """Return a folder with the `node_modules` that the lock file in the folder `pinned` names.

    They are installed once for each version of that file, in pytest's cache.
    """
    if not (shutil.which("node") and shutil.which("npm")):
        _do_without("Node.js and npm")
    version = hashlib.sha256((pinned / "package-lock.json").read_bytes()).hexdigest()[:12]
    # Each pytest worker has its own folder, since `npm ci` empties the one that it installs in.
    worker = os.environ.get("PYTEST_XDIST_WORKER", "main")
    folder = pytestconfig.cache.mkdir(f"{pinned.name}-{version}-{worker}")
    if not (folder / "installed").exists():
        shutil.copytree(pinned, folder, dirs_exist_ok=True)
        install = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(install, cwd=folder, check=True)
        (folder / "installed").touch()
    return folder
