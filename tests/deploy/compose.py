"""docker-compose.yml, as Compose reads it, and its services as plain processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest

from tests.cli.shell import Service

ROOT = Path(__file__).parents[2]


def program(name):
    """Find a program on PATH or where .ci/run puts it. Without it, skip the test, or fail in CI."""
    folders = [f"{ROOT}/.venv/compose/bin", f"{ROOT}/.venv/prometheus/usr/bin", os.environ["PATH"]]
    if not (found := shutil.which(name, path=os.pathsep.join(folders))):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"Install {name}.")
    return found


class Project:
    """A copy of the Compose project, so that the checkout's .env is neither read nor written."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copy(ROOT / "docker-compose.yml", folder)
        shutil.copytree(ROOT / "deploy", folder / "deploy")

    def make_secrets(self):
        subprocess.run([self.folder / "deploy/secrets.sh"], check=True)

    def config(self, **variables):
        command = [program("docker-compose"), "config", "--format=json"]
        env = {"HOME": str(self.folder), **variables}
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)

    def services(self, **variables):
        done = self.config(**variables)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)["services"]


class Container:
    """Runs a service's commands with its variables, replacing only addresses and paths."""

    def __init__(self, service, binaries, places):
        places = {mount["target"]: mount["source"] for mount in service.get("volumes", [])} | places
        pattern = "|".join(rf"(?<![\w/]){re.escape(place)}\b" for place in places)
        self._moved = lambda text: re.sub(pattern, lambda found: str(places[found[0]]), text)
        self._service = service
        variables = {name: self._moved(value) for name, value in service["environment"].items()}
        path = os.pathsep.join(map(str, [Path(sys.executable).parent, binaries, os.defpath]))
        folder = service.get("build", {}).get("additional_contexts", {}).get("app")
        self._options = {"env": variables | {"PATH": path, "HOME": "/nonexistent"}, "cwd": folder}

    def run(self, *command, **variables):
        words = [self._moved(word) for word in command or self._service["command"]]
        options = self._options | {"env": self._options["env"] | variables}
        return subprocess.run(words, **options, capture_output=True, text=True, timeout=120)

    def output_of(self, *command, **variables):
        done = self.run(*command, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def is_healthy(self):
        kind, *command = self._service["healthcheck"]["test"]
        assert kind == "CMD"
        return self.run(*command).returncode == 0

    @contextmanager
    def up(self):
        words = [self._moved(word) for word in self._service["command"]]
        with (
            NamedTemporaryFile() as log,
            subprocess.Popen(words, **self._options, stdout=log, stderr=log) as process,
        ):
            try:
                yield Service(process, Path(log.name))
            finally:
                process.kill()
