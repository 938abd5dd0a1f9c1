"""The agents that an eval serves: copies in which every gate runs, but no mutation's body does."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from latchwork import feedback
from latchwork.agents.agent import Agent
from latchwork.agents.builtins import BUILTINS
from latchwork.agents.errors import Refused
from latchwork.agents.gates import as_call
from latchwork.agents.pipeline import Pipeline
from latchwork.agents.shapes import ResultShape
from latchwork.agents.tool import AnyTool
from latchwork.evals.cases import Case, Swap
from latchwork.machine.call import Effect

# Each trial has a principal of its own, which its child runs share.
_PER_TRIAL = "@{call.principal}"


@dataclass
class Cast:
    """One way of setting up the app, which every case with that model and those tools shares."""

    case: Case
    functions: Mapping[str, Callable[..., Any]]
    suffix: str
    """Tells its agents from those of another cast on the same worker."""
    copies: dict[Agent, Agent] = field(default_factory=dict)

    def agent(self, real: Agent) -> Agent:
        if real in self.copies:
            return self.copies[real]
        agent = self.copies[real] = copy(real)
        agent.name += self.suffix
        agent.tools = {name: self._tool(tool) for name, tool in real.tools.items()}
        agent.cache = None
        if self.case.model:
            agent.model = self.case.model
            agent.models = real.models | {"reasoning": self.case.model}
        if isinstance(agent, Pipeline) and agent.graph:
            # As in any dry run, a mutation leaves its field as it was.
            agent.pretended = frozenset(
                key
                for key, node in agent.graph.nodes.items()
                if node.tool and self._only_pretends(real.tools[node.tool])
            )
        return agent

    def _tool(self, real: AnyTool) -> AnyTool:
        if real is BUILTINS.get(real.name):
            return real
        tool = copy(real)
        vars(tool).pop("definition", None)  # It is cached, and names the sub-agent.
        tool.agent = real.agent and self.agent(real.agent)
        _keep_apart(tool)
        if swap := self.case.tools.get(real.name):
            _replace_body(tool, self._body(swap))
        elif self._only_pretends(real):
            _replace_body(tool, _pretence(real))
            tool.result = ResultShape(str)
        return tool

    def _only_pretends(self, tool: AnyTool) -> bool:
        chosen = tool.name in self.case.live or tool.name in self.case.tools
        return tool.effect is not Effect.READ and not tool.agent and not chosen

    def _body(self, swap: Swap) -> Callable[..., Any]:
        if swap.function:
            return self.functions[swap.function]

        def canned(**_: Any) -> Any:
            if swap.refuses:
                raise Refused(swap.refuses)
            if swap.fails:
                raise RuntimeError(swap.fails)
            return swap.returns

        return canned


def _pretence(tool: AnyTool) -> Callable[..., str]:
    def pretend(**arguments: Any) -> str:
        return feedback.dry_run(as_call(tool.name, arguments), needs_person=False)

    return pretend


def _replace_body(tool: AnyTool, function: Callable[..., Any]) -> None:
    tool.use_body(function)
    tool.rate = None
    tool.hooks = {name: hook for name, hook in tool.hooks.items() if name != "reconcile"}


def _keep_apart(tool: AnyTool) -> None:
    """Or one trial would get another's result by its key, or wait for ever on another's lock."""
    rule = tool.hooks.get("auto_approve")
    if not tool.resource and rule and rule.takes & {"facts", "call"}:  # It is locked as a whole.
        tool.resource = f"tool:{tool.name}".replace("{", "{{").replace("}", "}}")
    tool.resource = tool.resource and tool.resource + _PER_TRIAL
    tool.key = tool.key and replace(tool.key, template=tool.key.template + _PER_TRIAL)
