"""Build the Dockerfile without Docker, and take a run through an approval on the image.

    sudo .venv/bin/python -m scripts.check_image

This needs root, and Debian's packages `buildah` and `debootstrap`. It pulls no image. In place of
the Dockerfile's base it makes one with debootstrap, of the same Debian release and with that
release's own Python. The container is a chroot on this machine's network, and reaches an
embedded Temporal and Postgres on loopback.

Packages come from wherever this machine's apt and pip get them. Those settings can hold passwords,
so they are only mounted during the build. Everything is deleted at the end, the image included.
"""

import argparse
import ast
import asyncio
import configparser
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from latchwork import Client
from latchwork.embedded import open_stack
from latchwork.embedded.ports import LOOPBACK, choose_ports

ROOT = Path(__file__).resolve().parents[1]
IMAGE = "latchwork"
USER_ID = 10001
PATIENCE_SECONDS = 120
# pip's other settings can name files on this machine, which the build does not have.
PIP_SETTINGS = ("index-url", "proxy", "trusted-host")
PIP_FOLDER = "/etc/xdg/pip"
APT_FOLDER = "/etc/apt/sources.list.d"


class Buildah:
    """Runs buildah on a store of its own, so that the machine's images are left alone.

    Args:
        folder: The folder for the store.
    """

    def __init__(self, folder: Path) -> None:
        # Unlike the default driver, vfs also works inside a container.
        self.command = ["buildah", "--storage-driver=vfs"]
        self.command += [f"--root={folder / 'images'}", f"--runroot={folder / 'state'}"]

    def __call__(self, *arguments: str | Path) -> str:
        """Run one of buildah's commands, and return what it printed.

        Args:
            *arguments: The command's name and arguments.
        """
        return _output_of(*self.command, *arguments)


class Container:
    """A container of the image. Its commands run as the image's user, with no capabilities.

    Args:
        buildah: The store that holds the image.
        variables: The environment of every command.
    """

    def __init__(self, buildah: Buildah, variables: dict[str, str]) -> None:
        name = buildah("from", "--pull-never", IMAGE)
        self._run = [*buildah.command, "run", "--isolation=chroot", "--cap-drop=all"]
        self._run += [*(f"--env={key}={value}" for key, value in variables.items()), name, "--"]

    def output_of(self, *command: str) -> str:
        """Run a command that must succeed, and return what it printed.

        Args:
            *command: The program and its arguments.
        """
        return _output_of(*self._run, *command)

    @contextmanager
    def serving(self, port: int, *command: str) -> Iterator[None]:
        """Run a service while the block lasts, and check that SIGTERM then stops it cleanly.

        Args:
            port: The port of its probes. The block begins once the image's health check passes.
            *command: The program and its arguments.
        """
        runner = psutil.Popen([*self._run, *command], stdin=subprocess.DEVNULL)
        try:
            check = [*self._run, "python", "-I", "/opt/ready.py", str(port)]
            deadline = time.monotonic() + PATIENCE_SECONDS
            while (probe := subprocess.run(check, capture_output=True, text=True)).returncode:
                is_starting = runner.poll() is None and time.monotonic() < deadline
                _require(is_starting, f"{command[1]} is not ready. {probe.stdout}{probe.stderr}")
                time.sleep(1)
            # The service is the last of a chain of buildah's own processes.
            service = runner.children(recursive=True)[-1]
            _require(set(service.uids()) == {USER_ID}, f"{command[1]} runs as {service.uids()}.")
            yield
            service.terminate()
            _require(runner.wait(PATIENCE_SECONDS) == 0, f"{command[1]} did not stop cleanly.")
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in runner.children(recursive=True):
                    process.kill()
            runner.wait()


def main() -> None:
    """Make the base, build the image and try it. Exit with 1 if any of that fails."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mirror", help="a Debian mirror; by default, the one that apt uses")
    options = parser.parse_args()
    _require(os.geteuid() == 0, "Run this as root, which debootstrap needs.")
    for program in ("buildah", "debootstrap"):
        _require(shutil.which(program), f"Install the package {program}.")

    began = time.monotonic()
    with TemporaryDirectory(prefix="latchwork-image-", dir="/var/tmp") as name:
        folder = Path(name)
        buildah = Buildah(folder)
        make_base(buildah, folder, options.mirror or _debian_mirror())
        build(buildah, folder)
        asyncio.run(try_image(buildah, folder))
    print(f"The image works. This took {time.monotonic() - began:.0f} s.")


def make_base(buildah: Buildah, folder: Path, mirror: str | None) -> None:
    """Make an image with Debian, `python` and `pip`, under the name of the Dockerfile's base.

    Args:
        buildah: The store to put it in.
        folder: The scratch folder. The base's list of apt sources is moved to `apt` in it.
        mirror: The Debian mirror, or None for debootstrap's default.
    """
    [name] = re.findall(r"^FROM (python:\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    release, files = name.rpartition("-")[2], folder / "base"
    print(f"Making a base from Debian {release}, in place of {name}.", flush=True)
    # With mounts of its own, an interrupted debootstrap leaves none in the folder that we delete.
    debootstrap = ("unshare", "--mount", "debootstrap", "--variant=minbase")
    packages = "--include=ca-certificates,netbase,python3-venv"
    _output_of(*debootstrap, packages, release, files, *filter(None, [mirror]))
    _output_of("chroot", files, "/usr/bin/python3", "-m", "venv", "/usr/local")

    (folder / "apt").mkdir()
    (files / "etc/apt/sources.list").rename(folder / "apt/mirror.list")
    for downloads in ("var/cache/apt", "var/lib/apt/lists"):
        shutil.rmtree(files / downloads)
    (files / "var/log/bootstrap.log").unlink(missing_ok=True)

    container = buildah("from", "scratch")
    buildah("add", "--quiet", container, files, "/")
    path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    buildah("config", f"--env={path}", container)
    buildah("commit", "--quiet", "--rm", container, name)


def build(buildah: Buildah, folder: Path) -> None:
    """Build the Dockerfile as it is, with the sample app given as docker-compose.yml gives it.

    The app gets a requirements.txt and some dummy secrets first, as a real one would have.

    Args:
        buildah: The store that holds the base.
        folder: The scratch folder that `make_base` was given.
    """
    app = shutil.copytree(ROOT / "deploy/app", folder / "app")
    (app / "requirements.txt").write_text("pydantic\n")
    for secret in (".env", "worker.env"):
        (app / secret).write_text("OPENAI_API_KEY=dummy\n")
    _write_pip_settings(folder / "pip")
    command = [*buildah.command, "bud", "--isolation=chroot", "--pull-never", f"--tag={IMAGE}"]
    command += [f"--volume={folder / 'pip'}:{PIP_FOLDER}:ro"]
    command += [f"--volume={folder / 'apt'}:{APT_FOLDER}:ro"]
    command += [f"--build-context=app={app}", str(ROOT)]
    _require(subprocess.run(command).returncode == 0, "The build failed.")


async def try_image(buildah: Buildah, folder: Path) -> None:
    """Run the API and a worker from the image, approve a refund, and back up and restore it.

    Args:
        buildah: The store that holds the image.
        folder: The scratch folder, for the servers' data.
    """
    async with open_stack(folder / "stack") as stack:
        api_port, worker_port = choose_ports({"The API": None, "The worker's probes": None})
        settings = {
            "LATCHWORK_DATABASE_URL": stack.database_url,
            "TEMPORAL_ADDRESS": stack.temporal_address,
            "LATCHWORK_PROBE_PORT": str(worker_port),
        }
        # Each container is a full copy of the image, so the API and the worker share one.
        container = Container(buildah, settings)
        print(f"Trying the image, with {container.output_of('python', '--version')}.", flush=True)
        _check_files(container)

        serve = ("latchwork", "serve", "--host", LOOPBACK, "--port", str(api_port))
        with (
            container.serving(api_port, *serve),
            container.serving(worker_port, "latchwork", "worker", "agent.py"),
        ):
            key = container.output_of("latchwork", "keys", "create", "me", "--can", "admin")
            async with Client(f"http://{LOOPBACK}:{api_port}", key) as client:
                await asyncio.wait_for(_approve_a_refund(client), PATIENCE_SECONDS)
            container.output_of("latchwork", "backup", "/tmp/monday.dump")
        restore = "cat /tmp/monday.dump | latchwork restore /dev/stdin --replace"
        container.output_of("sh", "-c", restore)


def _check_files(container: Container) -> None:
    kept = container.output_of("sh", "-c", f"find {PIP_FOLDER} {APT_FOLDER} -type f || true")
    _require(not kept, f"The image holds this machine's settings: {kept}")
    app = container.output_of("ls", "--almost-all").split()
    _require(app == ["agent.py", "requirements.txt"], f"The app's folder holds {app}.")
    container.output_of("touch", "written-by-a-tool")


async def _approve_a_refund(client: Client) -> None:
    run = await client.wait((await client.start("desk", "Refund order 7")).id)
    _require(run.status == "waiting", f"The run is {run.status}, and not waiting for approval.")
    [approval] = await client.approvals()
    await client.approve(approval.id)
    run = await client.wait(run.id)
    _require(run.output == "Refunded $420.", f"The run is {run.status}, with {run.output!r}.")
    print(f"Approved {approval.summary!r}. The run {run.status}: {run.output}", flush=True)

    # The console's templates are not Python, so a build could leave them out unnoticed.
    page = await client.http.get("/console/sign-in")
    _require("<form" in page.text, f"The console answered {page.status_code}, with no form.")


def _debian_mirror() -> str | None:
    """Return the mirror that apt gets Debian from. On a derivative such as Ubuntu, it has none."""
    listed = _output_of("apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian")
    return next(iter(listed.split()), None)


def _write_pip_settings(folder: Path) -> None:
    """Write a pip.conf that reaches the same index as this machine's pip, with the same trust."""
    listed = _output_of(sys.executable, "-m", "pip", "config", "list")
    found = {
        name: ast.literal_eval(value)
        for section in ("global", "install", ":env:")  # Each overrides those before it.
        for name, value in re.findall(rf"^{section}\.([\w-]+)=(.*)", listed, re.MULTILINE)
    }
    config = configparser.RawConfigParser()
    config["global"] = {name: found[name] for name in PIP_SETTINGS if name in found}
    folder.mkdir()
    if "cert" in found:
        shutil.copy(found["cert"], folder / "authorities.pem")
        config["global"]["cert"] = f"{PIP_FOLDER}/authorities.pem"
    with (folder / "pip.conf").open("w") as file:
        config.write(file)


def _output_of(*command: str | Path) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    _require(done.returncode == 0, f"{done.stdout}{done.stderr}{command[0]} failed.")
    return done.stdout.strip()


def _require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(complaint)


if __name__ == "__main__":
    main()
