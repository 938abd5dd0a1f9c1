"""The rules in deploy/alerts.yml: when each fires, and that what it reads is really exported."""

import asyncio
import re
import subprocess
from collections import defaultdict
from datetime import timedelta

import pytest
import yaml

from latchwork import Agent
from latchwork.machine.stops import StopReason
from latchwork.store.rows import ApprovalStatus
from latchwork.telemetry import providers
from latchwork.workflows import dispatch, readiness
from tests.deploy.compose import ROOT, program
from tests.provider import Say, Use
from tests.store.schedules.conftest import PAYER, ann, fire, fired
from tests.support.plans import plan, until, until_ended
from tests.support.shop import Shop, break_down, refund
from tests.telemetry.conftest import exported, receiver

__all__ = ["ann", "exported", "fire", "fired", "receiver"]

FILE = ROOT / "deploy/alerts.yml"
RULES = {
    rule["alert"]: rule
    for group in yaml.safe_load(FILE.read_text())["groups"]
    for rule in group["rules"]
}
# In a rule, a metric's name begins with `latchwork_`. So do some labels' names, but those are only
# found between braces, or in the brackets after `by`.
SELECTOR = re.compile(r"\b(latchwork_\w+)(?:\{([^}]*)\})?")
GROUPING = re.compile(r"\bby \(([^)]*)\)")


def gauge(name, *processes):
    """One series for each process. In promtool's notation, `1x9` is 1 and nine more of it."""
    selector, _, labels = name.partition(" ")
    return {f'{selector}{{instance="{n}",{labels}}}': each for n, each in enumerate(processes)}


def counter(name, before, now, agent="desk"):
    """A counter's rise in ten minutes, for a day and then for the last two hours."""
    selector, _, labels = name.partition(" ")
    values = f"0+{before}x143 {before * 144}+{now}x12"
    return {f'{selector}{{gen_ai_agent_name="{agent}",{labels}}}': values}


def halted(reason, values):
    return gauge(f'latchwork_runs_halted latchwork_stop_reason="{reason}"', values, values)


def closed(status, *processes):
    return gauge(f'latchwork_approval_wait_seconds_count latchwork_status="{status}"', *processes)


def runs(status, before, now, **options):
    return counter(f'latchwork_runs_total latchwork_status="{status}"', before, now, **options)


STEADY, BUSIER = runs("succeeded", 20, 20), runs("succeeded", 20, 100)

# For each alert, the series on which it fires and those on which it stays quiet. The series have a
# sample a minute, and the alert is looked at after an hour.
FIRES_AND_QUIET = {
    "LatchworkSilent": (
        [{}, gauge("latchwork_ready", "1x40")],
        [gauge("latchwork_ready", "1x10", "1x60"), gauge("latchwork_ready", "1x53")],
    ),
    "LatchworkNotReady": (
        [gauge("latchwork_ready", "1x60", "1x55 0x4")],
        [gauge("latchwork_ready", "1x60"), gauge("latchwork_ready", "1x59 0")],
    ),
    "LatchworkNoWorkers": (
        [gauge("latchwork_workers", "1x45 0x14", "1x45")],
        [gauge("latchwork_workers", "2x60"), gauge("latchwork_workers", "1x59 0")],
    ),
    "LatchworkRunsUnserved": (
        [gauge("latchwork_runs_unserved", "0x50 1x9")],
        [gauge("latchwork_runs_unserved", "0x60"), gauge("latchwork_runs_unserved", "0x56 9x3")],
    ),
    "LatchworkRunsQueued": (
        [gauge("latchwork_queue_age_seconds", "0x50 90x9")],
        [gauge("latchwork_queue_age_seconds", each, each) for each in ("40x60", "0x56 90x3")],
    ),
    "LatchworkOutboxStuck": (
        [gauge("latchwork_outbox_size", "0x50 1x9", "0x50 2x9")],
        [gauge("latchwork_outbox_size", "3x60", "3x57 0 3x1")],
    ),
    "LatchworkSweepStopped": (
        [gauge("latchwork_sweep_age_seconds", "1x55 61+60x4")],
        [gauge("latchwork_sweep_age_seconds", "40x60", "40x60")],
    ),
    "LatchworkWebhookLate": (
        [gauge("latchwork_webhooks_age_seconds", "0x54 1+60x5")],
        [gauge("latchwork_webhooks_age_seconds", "200x60", "200x60")],
    ),
    "LatchworkWebhookBacklogRising": (
        [gauge("latchwork_webhooks_backlog", "0+1x60")],
        [gauge("latchwork_webhooks_backlog", each) for each in ("90x60", "0x45 1+9x14", "90-1x60")],
    ),
    "LatchworkRunsNeedPerson": (
        [halted("unknown_outcome", "0x59 1"), halted("restored", "7x60")],
        [halted("budget", "1x60"), halted("fault", "1x59 0")],
    ),
    "LatchworkApprovalsExpiring": (
        [gauge("latchwork_approvals_expiring", "0x59 1")],
        [gauge("latchwork_approvals_expiring", "1x59 0")],
    ),
    "LatchworkApprovalExpired": (
        # It is a process's second, its first, and the first of one that then stopped.
        [closed("expired", each) for each in ("1x55 2x4", "_x60 1", "_x50 1")],
        # The last has only a gap in its samples.
        [
            closed("approved", "0+1x60"),
            closed("expired", "_x30 1x30"),
            closed("expired", "1x20 _x30 1x9"),
        ],
    ),
    "LatchworkScheduleBlocked": (
        [gauge("latchwork_schedules_blocked", "0x59 1")],
        [gauge("latchwork_schedules_blocked", "1x59 0")],
    ),
}
# The same for the alerts that compare with the day before, whose series are made by `counter`.
TRENDS = {
    "LatchworkMoreRunsStop": (
        [STEADY | runs("failed", 1, 5), STEADY | runs("halted", 0, 2)],
        [
            BUSIER | runs("failed", 1, 5),
            STEADY | runs("failed", 0, 0.5),
            STEADY | runs("cancelled", 1, 9),
        ],
    ),
    "LatchworkMoreGuardsFire": (
        [STEADY | counter("latchwork_guards_total", before, 9) for before in (0, 2)],
        [
            BUSIER | counter("latchwork_guards_total", 2, 10),
            STEADY | counter("latchwork_guards_total", 0, 1),
        ],
    ),
    "LatchworkRunsCostMore": (
        [STEADY | counter("latchwork_cost_total", 1, 3)],
        [
            BUSIER | counter("latchwork_cost_total", 1, 5),
            runs("succeeded", 1, 1) | counter("latchwork_cost_total", 1, 9),
            STEADY | counter("latchwork_cost_total", 1, 3, agent="another"),
        ],
    ),
}


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_file():
    promtool("check", "rules", "--lint=all", "--lint-fatal", FILE)


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_fires_and_stays_quiet(alert, tmp_path):
    fires, quiet = (FIRES_AND_QUIET | TRENDS)[alert]
    interval, end = ("10m", "26h") if alert in TRENDS else ("1m", "1h")
    firing = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'
    tests = [
        {
            "name": str(series),
            "interval": interval,
            "input_series": [{"series": name, "values": each} for name, each in series.items()],
            "promql_expr_test": [
                {"expr": firing, "eval_time": end, "exp_samples": [{"value": count}]}
            ],
        }
        for count, cases in ((1, fires), (0, quiet))
        for series in cases
    ]
    suite = {"rule_files": ["rule.yml"], "evaluation_interval": interval, "tests": tests}
    alone = {"groups": [{"name": alert, "rules": [RULES[alert]]}]}  # The others only slow it down.
    (tmp_path / "rule.yml").write_text(yaml.safe_dump(alone))
    (tmp_path / "suite.yml").write_text(yaml.safe_dump(suite))

    promtool("test", "rules", tmp_path / "suite.yml")


def in_prometheus(receiver):
    """Return each exported metric's labels, named as OpenTelemetry specifies for Prometheus."""
    labels = defaultdict(set)
    for metric in (each for each in receiver.metrics() if each.name.startswith("latchwork.")):
        kind = metric.WhichOneof("data")
        unit = "" if metric.unit.startswith("{") else {"s": "_seconds"}[metric.unit]
        endings = {"gauge": [""], "sum": ["_total"], "histogram": ["_count", "_sum", "_bucket"]}
        for ending in endings[kind]:
            labels[metric.name.replace(".", "_") + unit + ending] |= {
                attribute.key.replace(".", "_")
                for point in getattr(metric, kind).data_points
                for attribute in point.attributes
            }
    return labels


@pytest.fixture
def reads(monkeypatch, exported):
    """Returns a function that waits until the processes themselves export a gauge's value."""
    monkeypatch.setattr(dispatch, "GAUGE_SECONDS", 0.1)

    async def reads(name, value, labels=None):
        async def is_exported():
            await asyncio.to_thread(providers.flush)
            points = exported.points(name)
            return (labels or {}, value) in [(its, point.as_int) for its, point in points]

        await until(is_exported)

    return reads


async def test_every_metric_and_label_in_the_rules_is_exported(
    reads, latchwork, provider, exported
):
    provider.queue(
        Say(calls=[Use("invented")]), Say(calls=[Use("start_refund", refund(420).arguments)])
    )
    provider.queue(Say("Nobody approved it."))
    agent = Agent("desk", provider.alias("responses"), tools=Shop(expires=0.2).tools)
    await until_ended(latchwork, await latchwork.run(agent, "Refund my order."))
    await reads("latchwork.ready", 1)
    await reads("latchwork.runs.halted", 0, {"latchwork.stop.reason": "fault"})
    await latchwork.stop()
    labels = in_prometheus(exported)

    for alert, rule in RULES.items():
        grouped = set(re.findall(r"\w+", " ".join(GROUPING.findall(rule["expr"]))))
        selectors = SELECTOR.findall(GROUPING.sub("", rule["expr"]))
        assert selectors, alert
        assert set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))) <= grouped, alert
        for metric, matchers in selectors:
            assert metric in labels, alert
            assert grouped | set(re.findall(r"(\w+)[=!]", matchers)) <= labels[metric], alert


def test_every_value_that_the_rules_match_exists():
    halts = {reason for reason in StopReason if reason.status == "halted"}
    possible = {
        "latchwork_runs_halted": halts,
        "latchwork_runs_total": {reason.status for reason in StopReason},
        "latchwork_approval_wait_seconds_count": set(ApprovalStatus),
    }

    for rule in RULES.values():
        for metric, matchers in SELECTOR.findall(GROUPING.sub("", rule["expr"])):
            for values in re.findall(r'"(.*?)"', matchers):
                assert set(values.split("|")) <= possible[metric]


async def test_a_halted_run_is_counted_until_it_is_dealt_with(reads, latchwork):
    shop, reason = Shop(), {"latchwork.stop.reason": "unknown_outcome"}
    shop.before_paying = break_down

    run = await latchwork.run(shop.agent, plan(refund(5)))
    await reads("latchwork.runs.halted", 1, reason)

    await run.resume(outcomes={"1.0": {"happened": True}})
    await reads("latchwork.runs.halted", 0, reason)


async def test_an_approval_is_counted_in_the_last_quarter_of_its_time(reads, latchwork):
    agent = Shop(expires=timedelta(hours=8)).agent
    await latchwork.run(agent, plan(refund(420)))
    await latchwork.advance(timedelta(hours=1))
    await latchwork.run(agent, plan(refund(420, order="B")))

    await latchwork.advance(timedelta(hours=5, minutes=30))
    await reads("latchwork.approvals.expiring", 1)

    await latchwork.advance(timedelta(hours=3))
    await reads("latchwork.approvals.expiring", 0)


async def test_a_schedule_is_counted_while_a_run_blocks_it(reads, latchwork, ann, fire):
    await latchwork.serve(PAYER)
    schedule = await ann.create_schedule("payer", "Pay.", cron="@yearly")
    run = await ann.wait((await fire(schedule)).run)
    await reads("latchwork.schedules.blocked", 0)

    await fire(schedule)
    await reads("latchwork.schedules.blocked", 1)

    await ann.cancel(run.id)
    await reads("latchwork.schedules.blocked", 0)


async def test_a_process_that_cannot_reach_temporal_says_so(reads, latchwork, monkeypatch):
    await latchwork.serve(PAYER)
    await reads("latchwork.ready", 1)

    monkeypatch.setattr(readiness, "ping", lambda *_: break_down())
    await reads("latchwork.ready", 0)
