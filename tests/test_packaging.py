"""What users install holds everything that the demo needs."""

import os
import subprocess
import sys
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


def run(*command, folder):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables.pop("LATCHWORK_EXAMPLES_MODEL", None)
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    result = subprocess.run(
        command, cwd=folder, env=variables, input="", capture_output=True, text=True, timeout=170
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def install_and_demo(source, folder):
    """In a new environment that borrows this one's dependencies, so that nothing is downloaded."""
    environment = folder / "environment"
    python = environment / "bin" / "python"
    venv.create(environment, symlinks=True)
    # Python reads no .pth file in a borrowed folder, so the editable checkout stays out of reach.
    [packages] = environment.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed")
    run(python, "-m", "pip", "install", *offline, source, folder=folder)
    imported = run(python, "-c", "import latchwork; print(latchwork.__file__)", folder=folder)
    assert Path(imported.strip()).resolve().is_relative_to(environment.resolve())
    return run(environment / "bin" / "latchwork", "demo", folder=folder)


def from_a_wheel(folder):
    build = (sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}")
    run(*build, folder=CHECKOUT)
    [wheel] = folder.glob("*.whl")
    return install_and_demo(wheel, folder)


def from_git(folder):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("This is not a git checkout.")
    return install_and_demo(f"git+{CHECKOUT.as_uri()}", folder)


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    """Both at once, which takes little longer than one."""
    with ThreadPoolExecutor() as pool:
        yield {
            install: pool.submit(install, tmp_path_factory.mktemp(install.__name__))
            for install in (from_a_wheel, from_git)
        }


@pytest.mark.parametrize("install", [from_a_wheel, from_git])
def test_the_demo_runs_from_another_folder(demos, install):
    output = demos[install].result()
    assert "confirmation RF-" in output
    assert "write_digest" in output
    assert "Traceback" not in output
