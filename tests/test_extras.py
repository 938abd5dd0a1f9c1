"""A plain install needs no extra, a missing extra is named, and the client imports little."""

import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from latchwork import Agent, ApiError, DeclarationError, Redact, Scripted
from latchwork.agents.errors import EXTRAS
from latchwork.redaction import finding
from latchwork.telemetry import providers

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OPTIONAL = [module for modules in EXTRAS.values() for module in modules]
ADAPTERS = ("langgraph", "openai-agents", "pydantic-ai")


def python(code, *arguments, without=()):
    """Run code in a process in which some modules cannot be imported."""
    hidden = f"import sys; sys.modules.update(dict.fromkeys({list(without)}))\n"
    command = [sys.executable, "-c", hidden + code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def names(requirements):
    return {re.match(r"[\w-]+", each)[0].lower().replace("_", "-") for each in requirements}


def test_the_table_of_extras_agrees_with_pyproject():
    declared, packages = PROJECT["optional-dependencies"], packages_distributions()

    assert EXTRAS.keys() == declared.keys() - {"dev", "docs"}
    for extra, modules in EXTRAS.items():
        for module in modules:
            assert names(packages[module.partition(".")[0]]) & names(declared[extra]), module
        assert not names(declared[extra]) & names(PROJECT["dependencies"])


def test_the_image_has_every_extra_that_a_service_can_switch_on():
    [listed] = re.findall(r"^ARG EXTRAS=(.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)

    assert set(listed.split(",")) == EXTRAS.keys() - {"embeddings", "testing", *ADAPTERS}


@pytest.mark.parametrize("extra", ADAPTERS)
def test_an_adapter_names_its_extra(extra):
    done = python(f"import latchwork.adapters.{extra.replace('-', '_')}", without=OPTIONAL)

    assert f"`latchwork[{extra}]`" in done.stderr


@pytest.mark.parametrize("statement", ["from latchwork import Client", "import latchwork.client"])
def test_the_client_loads_nothing_heavy(statement):
    heavy = {"temporalio", "numpy", "openai", "anthropic", "asyncpg", "fastapi", "rattler"}

    done = python(f"{statement}; import json; print(json.dumps(list(sys.modules)))")

    loaded = set(json.loads(done.stdout))
    assert "latchwork.client.client" in loaded
    assert loaded & (heavy | set(OPTIONAL)) == set()


def test_the_api_a_worker_and_the_lints_need_no_extra():
    code = """
import latchwork.cli.app, latchwork.evals.deploy, latchwork.testing
from latchwork import Worker, create_app
from latchwork.evals.lints import lint
from latchwork.examples import refunds
create_app(), Worker([refunds]), list(lint([refunds]))
"""

    done = python(code, without=OPTIONAL)

    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("command", "extra"), [("serve --port 0", "oidc"), ("eval x", "evals")])
def test_a_command_names_its_extra_and_does_not_start(command, extra, tmp_path, monkeypatch):
    (tmp_path / "latchwork.toml").write_text('[oidc]\nissuer = "http://127.0.0.1"\naudience = "a"')
    monkeypatch.chdir(tmp_path)

    done = python("from latchwork.cli import main; main()", *command.split(), without=OPTIONAL)

    assert (done.returncode, f"`latchwork[{extra}]`" in done.stderr) == (1, True)
    assert "Traceback" not in done.stderr


def test_the_fixtures_name_their_extra():
    done = python("import latchwork.testing.plugin", without=["pytest_asyncio"])

    assert "`latchwork[testing]`" in done.stderr


def test_redaction_is_refused_when_it_is_declared(monkeypatch):
    monkeypatch.setitem(sys.modules, "phonenumbers", None)

    assert Agent("plain", Scripted([]), redact=False).redact is None
    with pytest.raises(DeclarationError, match=r"agent 'desk' needs .*latchwork\[redaction\]"):
        Agent("desk", Scripted([]), redact=True)


async def test_an_api_that_cannot_mask_starts_no_run(latchwork, monkeypatch):
    await latchwork.serve(Agent("desk", Scripted(["Done."]), redact=Redact(mask=["card"])))
    monkeypatch.setitem(sys.modules, "stdnum", None)
    finding._require_validators.cache_clear()

    with pytest.raises(ApiError, match=r"latchwork\[redaction\]") as refused:
        await latchwork.client.start("desk", "My card is 4111 1111 1111 1111.")

    assert refused.value.status == 503
    assert [run async for run in latchwork.client.runs()] == []


def test_telemetry_names_its_extra_at_the_start(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk", None)
    monkeypatch.setattr(providers, "is_set", lambda provider: False)
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")

    providers.configure()

    assert re.search(r"No traces will be exported.*latchwork\[otel\]", caplog.text)
