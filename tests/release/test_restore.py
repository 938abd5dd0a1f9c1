"""A backup of a release's database is restored by today's code, beside a new Temporal."""

import pytest

from tests.release import snapshots
from tests.release.api import ENDED
from tests.release.installation import open_installation
from tests.release.releases import RELEASES
from tests.release.upgrading import serving


@pytest.mark.timeout(900)
@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_open_runs_halt_and_go_on_from_their_rows(release, tmp_path):
    statuses = {name.split()[-1]: run["status"] for name, run in release.facts("stored").items()}
    with open_installation(release, tmp_path) as site:
        site.start_servers()
        snapshots.load_postgres(site, release)
        snapshots.back_up(site, "release.dump")

        site.command("restore release.dump --replace", PATH=str(site.postgres_programs()))

        with serving(site, release) as restored, site.service("worker app.py"):
            api, runs = restored.api, restored.runs
            still_open = [runs[name] for name, status in statuses.items() if status not in ENDED]
            assert {restored.outcome(run)["reason"] for run in still_open} == {"restored"}

            outcomes = {"1.0": {"happened": False}}
            paying = api.steer(runs["waiting_approval"], "resume", outcomes=outcomes)
            outcome = restored.outcome(api.decide(paying))
            assert (outcome["status"], outcome["effects"]) == ("succeeded", ["pay('Acme', 420)"])
            assert api.get("/audit/verify")["faults"] == []
