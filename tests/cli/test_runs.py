"""The commands that speak to the API, with no terminal."""

import json
import re

from tests.cli.desk import DISGUISE
from tests.cli.shell import complaint, offered


def rested(api, run):
    return api.get(f"/v1/runs/{run}", params={"wait": 50}).json()


def start(api, agent, input, **options):
    body = {"agent": agent, "input": input, **options}
    return rested(api, api.post("/v1/runs", json=body).json()["id"])["id"]


def pending(api, run):
    return api.get("/v1/approvals", params={"run": run, "status": "pending"}).json()["items"][0]


def test_the_answer_alone_goes_to_stdout_and_a_failure_gives_none(dev):
    done, failed = dev.each("run pings go", "run mute go")
    assert (done.returncode, done.stdout) == (0, "pong\n")
    assert "ping() [read] succeeded" in done.stderr
    assert (failed.returncode, failed.stdout) == (5, "")
    assert "\nempty: " in failed.stderr


def test_options_reach_the_run_and_a_repeat_is_the_same_run(dev, api):
    line = (
        "run pings 42 --thread t --user ann --budget steps=7,cost=none --budget per_tool.ping=2 "
        """--tools ping,post --metadata a=1 --metadata '{"b": 2}' --idempotency-key k --detach"""
    )
    first, second = dev.each(line, line)
    assert first.stdout == second.stdout
    run = rested(api, first.stdout.strip())
    assert [run[key] for key in ("input", "thread", "user")] == ["42", "t", "ann"]
    assert (run["tools"], run["metadata"]) == (["post", "ping"], {"a": "1", "b": 2})
    assert [run["budget"][key] for key in ("steps", "cost", "per_tool")] == [7, None, {"ping": 2}]


def test_typed_input_is_json_even_as_windows_saves_it(dev):
    result = dev("run typed - --json", stdin='\ufeff{\r\n"number": 7, "note": "é"}\r\n')
    assert json.loads(result.stdout)["input"] == {"number": 7, "note": "é"}


def test_a_waiting_run_says_what_waits_and_the_command_that_decides_it(dev, api):
    waiting = dev("run refunds A1")
    assert (waiting.returncode, waiting.stdout) == (3, "")
    assert "│ Refund $420 on order A1" in waiting.stderr
    approve = offered(waiting.stderr, "approve")
    edited = dev(f"""{approve} --arguments '{{"order": "A1", "amount": 99}}'""")
    assert edited.stdout == "approved Refund $99 on order A1\n"
    again, followed = dev.each(approve, re.search("show .*", edited.stderr)[0])
    assert "no longer pending" in complaint(again)
    assert followed.returncode == 0
    assert dev.ledger("A1") == [99]


def test_reject_and_cancel(dev, api):
    rejected, cancelled = start(api, "refunds", "B1"), start(api, "refunds", "B2")
    reject = f"reject {pending(api, rejected)['id']} --reason 'Too much.'"
    assert dev.each(reject, f"cancel {cancelled}")[1].stdout == f"{cancelled} cancelled\n"
    assert "Too much." in rested(api, rejected)["output"]
    assert dev.ledger("B1") == dev.ledger("B2") == []


def test_a_halt_shows_its_reason_and_the_command_that_resumes_it(dev):
    spent, doubtful = dev.each("run pings go --budget steps=1", "run wires go")
    assert (spent.returncode, doubtful.returncode) == (4, 4)
    assert "budget: The run has used all its steps" in spent.stderr
    assert "unknown_outcome: " in doubtful.stderr
    resumed = dev.each(
        offered(spent.stderr, "resume"), offered(doubtful.stderr, "resume") + "=Sent=yes"
    )
    assert [(each.returncode, each.stdout) for each in resumed] == [
        (0, "pong\n"),
        (0, "Sent=yes\n"),
    ]


def test_a_call_can_be_said_not_to_have_happened(dev, api):
    run = start(api, "wires", "go")
    assert dev(f"resume {run} --did-not-happen 1.0 --detach").stdout == f"{run}\n"
    rested(api, run)
    steps = api.get(f"/v1/runs/{run}/steps").json()["items"]
    assert [step["status"] for step in steps if step["kind"] == "tool"] == ["unknown", "failed"]


def test_listings_for_programs(dev, api):
    run = start(api, "refunds", "C1", thread="listed")
    results = dev.each(
        "runs --thread listed --json",
        f"approvals --run {run} --json",
        f"show {run} --json",
        "agents --json",
    )
    runs, approvals, shown, agents = (json.loads(each.stdout) for each in results)
    assert [each["id"] for each in runs] == [run]
    assert approvals == [pending(api, run)]
    assert shown["steps"] == api.get(f"/v1/runs/{run}/steps").json()["items"]
    assert agents == api.get("/v1/agents").json()["items"]


def test_text_stays_text_in_every_listing(dev, api):
    run = start(api, "posts", DISGUISE, metadata={"note": DISGUISE})
    results = dev.each(f"show {run}", "runs --limit 1", f"approvals --run {run}")
    for result in [*results, dev("run echo -", stdin=DISGUISE)]:
        assert "\\x1b[2J" in result.stdout
        assert "[bold red]markup[/]" in result.stdout
        assert not set(result.stdout + result.stderr) & set("\x1b\x07\u202e")


def test_slips_name_their_cause(dev):
    slips = {
        "run refund go": "Did you mean 'refunds'?",
        "run typed seven": "takes {number, note}, so INPUT must be JSON",
        "run echo go --budget step=1": "Did you mean 'steps'?",
        "run echo go --budget cost=-1": "--budget cost: ",
        "approve apr_1 --arguments []": "must be a JSON object",
        "show '\x1b[2J\udcff'": "Error: ",
    }
    for result, cause in zip(dev.each(*slips), slips.values(), strict=True):
        assert cause in complaint(result)
        assert "\x1b" not in result.stderr


def test_text_that_the_locale_cannot_write_is_spelt_out(dev):
    result = dev("run echo Zoë", PYTHONIOENCODING="ascii")
    assert (result.returncode, result.stdout) == (0, "Zo\\xeb\n")


def test_an_operators_commands(dev, api):
    assert "paused" in dev("tools pause ping").stderr
    run = start(api, "pings", "go", metadata={"team": "red"})
    start(api, "mute", "go")
    assert "Waiting for ping to be resumed" in dev(f"show {run}").stdout
    assert dev("tools resume ping").returncode == 0
    assert rested(api, run)["output"] == "pong"

    request, usage, incidents, undo, late = dev.each(
        f"show {run} --step 3 --request",
        "usage --by metadata.team,stage",
        "incidents",
        f"undo {run}",
        f"send {run} Hello",
    )

    assert json.loads(request.stdout)["body"]["messages"] == [{"role": "user", "content": "go"}]
    assert re.search(r"red +reasoning +2 ", usage.stdout)
    assert re.search(r"mute +failed +empty", incidents.stdout)
    assert json.loads(undo.stdout) == {"reversed": [], "not_reversed": []}
    assert "takes no more messages" in complaint(late)
