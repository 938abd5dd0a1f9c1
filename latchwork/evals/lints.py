"""Finds likely mistakes in an app from its declarations alone.

To add a rule, write a function that yields `LintResults`, list it in `RULES`, and describe it in
the help of `latchwork check`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from latchwork.agents.agent import Agent, with_sub_agents
from latchwork.agents.tools.builtins import BUILTINS
from latchwork.agents.tools.pending import Pending
from latchwork.agents.tools.tool import AnyTool
from latchwork.machine.call import Effect
from latchwork.relevance import stems
from latchwork.text import shorten

LintResults = Iterator[tuple[str, str]]
"""What a rule yields: pairs of a subject, such as a tool's name, and what is wrong with it."""

MIN_WORDS = 5
MAX_OVERLAP = 0.6

# When two descriptions are compared, filler is ignored and the synonyms count as one word.
_FILLER = "a an and are as at be by for from in is it its of on or s that the this to with"
_SYNONYMS = "get fetch retrieve read load look lookup up find search"
_ROLE = r"(admin|administrator|manager|supervisor|staff|employee|owner|moderator|superuser)s?"
# This matches common ways to state an access rule, such as "only managers may".
_ACCESS_RULE = re.compile(
    rf"""\bonly\ (\w+\ ){{0,3}}{_ROLE}\ (\w+\ )?(may|can|are\ allowed|is\ allowed)\b
    | \b(if|unless|when)\ (the\ user|the\ caller|the\ customer|they)\ (is|are)\ (\w+\ ){{0,2}}
      ({_ROLE}|authori[sz]ed|authenticated|verified)\b
    | \b(only\ (for|to|by)|restricted\ to|reserved\ for)\ (\w+\ ){{0,2}}{_ROLE}\b
    | \b(never|not|don.t)\b.*\b(other|another)\ (user|customer|tenant|account)s?['\u2019]
    | \b(never|not|don.t)\b.*\b(without|unless)\b.*\b(approv|permission|authori[sz])
    | \b(never|not|don.t)\b.*\b(more\ than|over|above|exceed\w*)\ [$€£]\d""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Finding:
    """One problem that `latchwork check` reports.

    Attributes:
        rule: The lint's name or, with `--deploy`, the kind of thing that would break.
        agent: The agent that it concerns.
        subject: The name or id of what has the problem, such as a tool or a run.
        message: What is wrong, and what to do about it.
    """

    rule: str
    agent: str
    subject: str
    message: str


def lint(app: Sequence[Agent]) -> list[Finding]:
    """Return what every rule finds in an app.

    Args:
        app: The app's agents. Their sub-agents are checked too.
    """
    return [
        Finding(rule, agent.name, subject, message)
        for agent in with_sub_agents(app)
        for rule, find in RULES.items()
        for subject, message in find(agent)
    ]


def _thin_descriptions(agent: Agent) -> LintResults:
    for tool in _chosen_by_a_model(agent):
        if tool.agent and not tool.agent.description:
            yield tool.name, "Give this agent a `description`, which is all that its caller reads."
        elif len(stems(tool.description)) < MIN_WORDS:
            yield tool.name, "Its description says little. Say what it does and when to use it."


def _undescribed_arguments(agent: Agent) -> LintResults:
    for tool in _chosen_by_a_model(agent):
        schema = tool.parameters.schema
        bare = [n for n, s in schema.get("properties", {}).items() if not _is_described(s, schema)]
        if bare and not (tool.agent and bare == ["input"]):
            yield tool.name, f"Describe {', '.join(bare)}, such as under `Args:` in the docstring."


def _confusable_tools(agent: Agent) -> LintResults:
    tools = _chosen_by_a_model(agent)
    words = {tool.name: _words(tool) for tool in tools}
    for one, other in combinations(tools, 2):
        ours, theirs = words[one.name], words[other.name]
        overlap = len(ours & theirs) / (len(ours | theirs) or 1)
        if overlap >= MAX_OVERLAP and not (_mentions(one, other) or _mentions(other, one)):
            advice = "Merge them, or say in one when to use the other."
            yield one.name, f"It shares {overlap:.0%} of its words with {other.name}. {advice}"


def _writes_without_undo(agent: Agent) -> LintResults:
    for tool in _with_effect(agent, Effect.WRITE):
        if "undo" not in tool.hooks:
            yield tool.name, "Nothing reverses this write. Add an undo, or class it irreversible."


def _missing_summaries(agent: Agent) -> LintResults:
    for tool in _with_effect(agent, Effect.IRREVERSIBLE):
        if not tool.summary:
            yield tool.name, "An approver would see only raw arguments. Give it a `summary`."


def _missing_preconditions(agent: Agent) -> LintResults:
    for tool in _with_effect(agent, Effect.IRREVERSIBLE):
        if "precondition" not in tool.hooks:
            yield tool.name, "Nothing checks that it is still right to run. Add a precondition."


def _rules_in_the_prompt(agent: Agent) -> LintResults:
    stages = agent.graph.nodes.values() if agent.graph else ()
    for text in (agent.instructions, *(node.instructions for node in stages)):
        for sentence in re.split(r"(?<=[.!?])\s+|\n\s*(?:[-*\n]|\d+\.)", text or ""):
            if _ACCESS_RULE.search(said := " ".join(sentence.split())):
                advice = "Enforce it with `requires`, a precondition or an approval."
                yield "instructions", f"{shorten(said, 120)!r} only asks the model. {advice}"


def _rules_without_facts(agent: Agent) -> LintResults:
    for tool in agent.tools.values():
        rule = tool.hooks.get("auto_approve")
        if tool.allow_untrusted and rule and "facts" not in rule.takes:
            advice = "Have it compare them with `facts` from a system that you trust."
            yield tool.name, f"Its rule sees only arguments, which a stranger can choose. {advice}"


def _pending_under_a_whole_lock(agent: Agent) -> LintResults:
    for tool in agent.tools.values():
        if tool.effect is not Effect.READ and tool.result.mentions(Pending) and tool.has_one_lock:
            advice = 'Give it a `resource` that names an argument, such as "invoice:{invoice}".'
            yield tool.name, f"While one call is pending, all its other calls wait. {advice}"


RULES: dict[str, Callable[[Agent], LintResults]] = {
    "thin-description": _thin_descriptions,
    "undescribed-argument": _undescribed_arguments,
    "confusable-tools": _confusable_tools,
    "no-undo": _writes_without_undo,
    "no-summary": _missing_summaries,
    "no-precondition": _missing_preconditions,
    "rule-in-prompt": _rules_in_the_prompt,
    "blind-rule": _rules_without_facts,
    "pending-lock": _pending_under_a_whole_lock,
}


def _chosen_by_a_model(agent: Agent) -> list[AnyTool]:
    """Return the user's tools that a model chooses from. In a pipeline, the graph chooses."""
    return [] if agent.graph else [t for t in agent.tools.values() if t.name not in BUILTINS]


def _with_effect(agent: Agent, effect: Effect) -> list[AnyTool]:
    return [tool for tool in agent.tools.values() if tool.effect is effect and not tool.agent]


def _is_described(schema: Any, root: dict[str, Any]) -> bool:
    if not isinstance(schema, dict):
        return False
    shared = root.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], {})
    return any(each.get("description") or "enum" in each for each in (schema, shared))


def _words(tool: AnyTool) -> set[str]:
    found, same = set(stems(f"{tool.name} {tool.description}")), set(stems(_SYNONYMS))
    return (found - same - set(stems(_FILLER))) | ({"get"} if found & same else set())


def _mentions(tool: AnyTool, other: AnyTool) -> bool:
    return bool(re.search(rf"\b{re.escape(other.name)}\b", tool.description))
