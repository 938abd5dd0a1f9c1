"""A client that speaks plain HTTP, so that it works with the API of any release."""

import json
import time

import httpx2

ENDED = ("succeeded", "failed", "cancelled")
PATIENCE_SECONDS = 240


def until(condition):
    """Return the first true value that `condition` gives."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.05)
    return result


class Api:
    """Acts as the holder of one key. Its methods take and return runs by their ids."""

    def __init__(self, url, key):
        self.url, self.key = url, key

    def send(self, method, path, body=None, headers=None):
        """Make one request, and return its response whatever the status."""
        headers = {"Authorization": f"Bearer {self.key}"} | (headers or {})
        # The address is on loopback, so there is no need to spend time loading certificates.
        with httpx2.Client(trust_env=False, verify=False, timeout=PATIENCE_SECONDS) as http:
            return http.request(method, self.url + path, json=body, headers=headers)

    def get(self, path):
        """Read a path under `/v1`, which must succeed."""
        return _accepted(self.send("GET", f"/v1{path}"))

    def post(self, path, headers=None, **body):
        """Post to a path under `/v1`, which must succeed."""
        return _accepted(self.send("POST", f"/v1{path}", body, headers))

    def start(self, agent, input, **options):
        """Start a run. A list is sent as JSON text, which the scenario's model plays as moves."""
        input = json.dumps(input) if isinstance(input, list) else input
        return self.post("/runs", agent=agent, input=input, **options)["id"]

    def run(self, agent, input, **options):
        """Start a run, and wait until it has ended, has halted or waits."""
        return self.rest(self.start(agent, input, **options))

    def rest(self, run):
        """Wait until a run is no longer `running`."""
        until(lambda: self.get(f"/runs/{run}?wait=5")["status"] != "running")
        return run

    def reach(self, run, *statuses):
        """Wait for one of these statuses, where something other than a request brings it about."""
        until(lambda: self.get(f"/runs/{run}")["status"] in statuses)
        return run

    def steer(self, run, action, **body):
        """Cancel, resume or send a message to a run, and wait until it rests again."""
        self.post(f"/runs/{run}/{action}", **body)
        return self.rest(run)

    def pending(self, run):
        """A run's pending approvals."""
        return self.get(f"/approvals?status=pending&run={run}")["items"]

    def decide(self, run, verdict="approve", **body):
        """Approve or reject a run's one pending approval, and wait until the run rests again."""
        [approval] = self.pending(run)
        self.post(f"/approvals/{approval['id']}/{verdict}", **body)
        return self.rest(run)

    def steps(self, run):
        """A run's steps, of which the scenario never makes more than one page."""
        return self.get(f"/runs/{run}/steps?limit=200")["items"]

    def child(self, parent):
        """The one child of a run."""
        listed = self.get("/runs?limit=200")["items"]
        [child] = [run["id"] for run in listed if run["parent"] == parent]
        return child


def _accepted(response):
    assert response.is_success, f"{response.request.url.path}: {response.text}"
    return response.json() if response.content else None
