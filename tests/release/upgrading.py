"""Upgrades a release's stored data, and observes the runs in it."""

import hashlib
import json
from contextlib import contextmanager
from dataclasses import dataclass

from tests.release import snapshots
from tests.release.api import Api
from tests.release.installation import Installation, open_installation

_RUN_FIELDS = ("agent", "status", "output", "principal", "user", "thread", "dry_run", "metadata")
_RUN_LINKS = ("parent", "undoes", "forked_from", "erased_at")
_STEP_FIELDS = ("number", "turn", "kind", "name", "status", "text", "call", "effect", "arguments")


@dataclass
class Upgraded:
    """An API on a release's data. It is what each function in a scenario's `after.py` is given."""

    site: Installation
    url: str
    keys: dict
    """The API keys that the release issued, by the names of their holders."""
    runs: dict
    """The ids of the release's runs, by the names that the scenario gave them."""

    @property
    def api(self):
        """A client that acts as the admin who started most of the runs."""
        return self.api_of("admin")

    def api_of(self, name):
        """A client with the key of this holder."""
        return Api(self.url, self.keys[name])

    def outcome(self, run):
        """How a run stands, what became of its calls and which effects it has had since the load.

        The wording of feedback is left out, since it is free to change.
        """
        view = self.api.get(f"/runs/{run}")
        steps = [step for step in self.api.steps(run) if step["kind"] == "tool"]
        calls = {s["call"]: [s["name"], s["status"], s["detail"].get("guard")] for s in steps}
        return {
            "status": view["status"],
            "reason": view["stop"] and view["stop"]["reason"],
            "output": view["output"],
            "calls": {call: " ".join(filter(None, words)) for call, words in calls.items()},
            "asks for": sorted(approval["tool"] for approval in self.api.pending(run)),
            "effects": [effect["call"] for effect in self.site.effects(run)],
        }

    def stored(self):
        """What the API shows of every run, as facts. No worker may have started yet."""
        return {f"stored run {name}": self._stored(run) for name, run in self.runs.items()}

    def _stored(self, run):
        view = self.api.get(f"/runs/{run}")
        steps = [[step[name] for name in _STEP_FIELDS] for step in self.api.steps(run)]
        return {name: view[name] for name in (*_RUN_FIELDS, *_RUN_LINKS)} | {
            "reason": view["stop"] and view["stop"]["reason"],
            "digest of input": _digest(view["input"]),
            "digest of steps": _digest(steps),
            "pending approvals": [[a["summary"], a["votes"]] for a in self.api.pending(run)],
            "last audit hash": self.api.get(f"/audit?chain={run}")["items"][-1]["hash"],
        }


@contextmanager
def open_upgraded(release, folder):
    """Load a release's data, migrate it and serve the API, but start no worker."""
    with open_installation(release, folder) as site:
        snapshots.load_temporal(site, release)
        site.start_servers()
        snapshots.load_postgres(site, release)
        site.command("migrate")
        # The manual asks for this after a database has been moved while Latchwork was stopped.
        site.command("restored --nothing-lost")
        with serving(site, release) as upgraded:
            yield upgraded


@contextmanager
def serving(site, release):
    """Serve the API on an installation that holds a release's data."""
    with site.service("serve --port 0", LATCHWORK_MIGRATE="false") as server:
        yield Upgraded(site, server.url(), release.read("keys.json"), release.read("runs.json"))


def _digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
