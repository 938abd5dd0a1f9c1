"""A tour runs whole commands and real requests, and notes what each one gives as facts.

A scenario's tours are its files named `tour_*.py`. Each has a function `take(tour)`.
"""

import json
import re
from fnmatch import fnmatch
from string import Template

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from tests.release.comparing import fields, shape
from tests.release.installation import open_installation


class Tour:
    """Collects facts. A subject is a command line or a request, without the ids of one day."""

    def __init__(self, release, site):
        self.release, self.site = release, site
        self.facts = {}

    def note(self, subject, facts):
        """Add facts about a subject. None may be noted twice, or it would hide the first."""
        known = self.facts.setdefault(subject, {})
        assert not known.keys() & facts.keys(), f"{subject} has been observed before."
        known |= facts

    def command(self, line, *, settled=True, stdin="", variables=None, shows=(), **values):
        """Run `latchwork LINE` with each `$name` filled in, and return its output.

        The exit code is noted, with whether the output has each text in `shows`. JSON output is
        parsed, and its shape is noted too. Where the command does not wait until its run has
        `settled`, only the fields' names are.
        """
        variables = variables or {}
        done = self.site.attempt(Template(line).substitute(values), stdin, **variables)
        print(f"$ latchwork {line}\n{done.stderr}")
        facts, output = {"exit code": done.returncode}, done.stdout.strip()
        facts |= {f"shows {text!r}": text in done.stdout + done.stderr for text in shows}
        if "--json" in line.split() and output.startswith(("{", "[")):
            output = json.loads(output)
            facts |= shape(output) if settled else fields(output)
        self.note(" ".join([*(f"{name}=..." for name in variables), "latchwork", line]), facts)
        return output

    def service(self, line, **variables):
        """Keep a command running. Whoever uses it notes what it does."""
        self.note(f"latchwork {line}", {"is used": True})
        return self.site.service(line, **variables)

    def request(self, api, route, body=None, *, headers=None, case="", settled=None, **values):
        """Make a request such as `GET /v1/runs/{id}`, note its answer, and return what it gave.

        `case` tells apart two requests to one route. The answer to anything but a GET is taken
        as not yet `settled`, unless the caller says that it is.
        """
        method, path = route.format(**values).split(" ")
        response = api.send(method, path, body, headers)
        kind = response.headers.get("content-type", "").partition(";")[0]
        facts, given = {"status": response.status_code}, response.text
        facts |= {"content type": kind} if response.content else {}
        if kind.endswith("json") and response.content:
            given = response.json()
            settled = method == "GET" or response.is_error if settled is None else settled
            facts |= shape(given) if settled else fields(given)
        self.note(f"{route} {case}".strip(), facts)
        return given

    def metrics(self):
        """The kind, unit and labels of each metric that the collector has been sent so far."""
        found = {}
        for request in self.site.outside.received("/otlp/v1/metrics"):
            batches = ExportMetricsServiceRequest.FromString(request.body).resource_metrics
            for metric in (m for b in batches for scope in b.scope_metrics for m in scope.metrics):
                kind = metric.WhichOneof("data")
                facts = found.setdefault(metric.name, {"kind": kind, "unit": metric.unit})
                for point in getattr(metric, kind).data_points:
                    facts |= {f"label {label.key}": "present" for label in point.attributes}
        return found


def tours_of(release):
    """The names of a release's tours, which are also the names of their sections of facts."""
    return [path.stem for path in sorted(release.scenario.glob("tour_*.py"))]


def take(release, name, folder):
    """Take one tour in a new installation, and return its facts."""
    with open_installation(release, folder) as site:
        release.program(name).take(tour := Tour(release, site))
    return tour.facts


def missed(toured, declared, manual):
    """The commands, routes, documented options and documented metrics that no tour has used."""
    lines = [f"{subject[subject.find('latchwork ') :]} " for subject in toured]
    requests = {re.split(r"[? ]", subject.replace(" ", "", 1))[0] for subject in toured}
    missing = []
    for subject in declared:
        kind, _, name = subject.partition(" ")
        if kind == "route" and name.replace(" ", "") not in requests:
            missing.append(subject)
        if kind == "command" and not any(line.startswith(f"{name} ") for line in lines):
            missing.append(subject)
    options = {fact for facts in declared.values() for fact in facts if fact.startswith("--")}
    shown = options.intersection(re.findall(r"--[\w-]+", manual))
    missing += sorted(shown.difference(" ".join(lines).split()))
    table = manual.partition("\n## Metrics\n")[2].partition("\n## ")[0]
    for metric in re.findall(r"`((?:latchwork|gen_ai)\.[\w.*]+)`", table):
        if not any(fnmatch(subject, f"metric {metric}") for subject in toured):
            missing.append(f"metric {metric}")
    return missing
