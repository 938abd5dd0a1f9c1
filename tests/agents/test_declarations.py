"""A declaration that cannot work fails at start-up, and says how to mend it."""

from collections.abc import Callable
from datetime import timedelta

import pytest

from latchwork import Agent, Budget, DeclarationError, Scripted, Tool, Worker, tool

MODEL = Scripted(["Done."])


def refund(order: str, amount: int):
    """Refund an order."""
    return order, amount


def fails(*phrases):
    """Expects an error that holds these, in order."""
    return pytest.raises(DeclarationError, match=".*".join(phrases))


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ({"summary": "Refund {amont}"}, ["summary of tool 'refund'", "amont", "mean 'amount'"]),
        ({"summary": "Refund {"}, ["not a valid template"]),
        ({"summary": "Refund {}"}, ["Choose from: order, amount"]),
        ({"resource": "order:{id}"}, ["resource", "{id}", "Choose from: order"]),
        ({"resource": "{facts.customer}"}, ["resource", "{facts}"]),
        ({"key": "refund:{ordr}"}, ["key", "mean 'order'"]),
        ({"timout": 5}, ["unknown option 'timout'", "mean 'timeout'"]),
        ({"timeout": 0}, ["timeout", "positive number of seconds"]),
        ({"timeout": "5s"}, ["timeout", "positive number of seconds"]),
        ({"expires": timedelta(days=-1)}, ["expires", "positive number of seconds"]),
        ({"auto_approve": lambda amont: True}, ["auto_approve", "mean 'amount'"]),
        ({"auto_approve": True}, ["auto_approve", "Give a function"]),
        ({"approvers": ["finance"]}, ["approvers", "Give a"]),
        ({"approval": False}, ["irreversible", "auto_approve rule"]),
        ({"stale_on": "refunded"}, ["list", "stale_on"]),
    ],
    ids=lambda value: next(iter(value)),
)
def test_options(options, phrases):
    with fails(*phrases):
        tool.irreversible(refund, **options)


def test_a_gates_option_on_a_tool_with_no_gate():
    with fails("auto_approve", "never apply", r"tool\.write\(approval=True\)"):
        tool.write(refund, auto_approve=lambda: True)


def test_a_read_cannot_ask_for_approval():
    with fails("'refund'", r"tool\.write"):
        tool.read(refund, approval=True)


@pytest.mark.parametrize(
    "options",
    [{"summary": "{facts.customer}"}, {"auto_approve": lambda facts: True}, {"stale_on": ["a"]}],
    ids=lambda options: next(iter(options)),
)
def test_facts_that_nothing_supplies(options):
    with fails("uses facts", "@refund.precondition"):
        Worker([Agent("desk", MODEL, tools=[tool.irreversible(refund, **options)])])


def test_hooks():
    declared = tool.irreversible(refund)
    with fails("precondition of tool 'refund'", "'ordre'", "mean 'order'"):
        declared.precondition(lambda ordre: None)
    declared.precondition(lambda order: None)
    with fails("two precondition hooks"):
        declared.precondition(lambda order: None)


def test_functions_that_cannot_be_tools():
    def starred(*orders: str): ...
    def opaque(callback: Callable): ...
    def unresolved(order: "Missing"): ...  # noqa: F821
    def generator():
        yield

    for function, phrases in {
        starred: ["orders", "Name each argument"],
        opaque: ["no JSON form", "call.deps"],
        unresolved: ["Missing", "Import or define"],
        generator: ["generator", "Return its result"],
        (lambda: None): ["named function"],
        "refund": ["pass options by name"],
    }.items():
        with fails(*phrases):
            tool.read(function)
    with fails("effect class", "@tool.read"):
        tool(refund)


def test_from_schema():
    with fails("not a JSON Schema"):
        Tool.from_schema("find", "", {"type": "objekt"}, refund)
    with fails("need the type 'object'"):
        Tool.from_schema("find", "", {"type": "string"}, refund)
    with fails("'wirte'", "mean 'write'"):
        Tool.from_schema("find", "", {}, refund, effect="wirte")


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ({"name": "the desk"}, ["cannot be an agent's name", "letters"]),
        ({"model": lambda transcript: "Hi"}, ["model of agent 'desk'", "Scripted"]),
        ({"model": "gpt-5"}, ["model of agent 'desk'", "openai:"]),
        ({"model": "opnai:gpt-5"}, ["model of agent 'desk'", "openai"]),
        ({"tools": [refund]}, ["'refund'", "not a tool", "@tool.read"]),
        ({"tools": [tool.read(refund), tool.write(refund)]}, ["two tools named 'refund'"]),
        ({"tools": tool.read(refund)}, ["tools", "list"]),
        ({"instructions": lambda usr: ""}, ["instructions", "mean 'user'"]),
        ({"input": Callable}, ["input", "no JSON form"]),
        ({"budget": Budget(per_tool={"refund": 1})}, ["'refund'", "not one of its tools"]),
        ({"budget": {"steps": 3}}, ["budget", "Budget"]),
    ],
    ids=lambda value: next(iter(value)),
)
def test_agents(arguments, phrases):
    with fails(*phrases):
        Worker([Agent(**{"name": "desk", "model": MODEL} | arguments)])


def test_two_agents_with_one_name():
    with fails("Two agents are named 'desk'"):
        Worker([Agent("desk", MODEL), Agent("desk", MODEL)])


async def test_a_lifespan_that_is_not_a_context_manager():
    async def connect():
        yield

    with fails("lifespan", "asynccontextmanager"):
        await Worker([Agent("desk", MODEL, lifespan=connect)]).run()


@pytest.mark.parametrize("ceilings", [{"steps": -1}, {"cost": float("nan")}, {"step": 3}])
def test_budgets(ceilings):
    with pytest.raises(ValueError, match=next(iter(ceilings))):
        Budget(**ceilings)
