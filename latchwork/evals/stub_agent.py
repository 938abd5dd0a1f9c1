"""Makes the agents that an eval serves.

They are copies of the user's agents. Every guard and approval still applies, but a mutation's body
runs only if the case lists it in `live`.
"""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from latchwork import feedback
from latchwork.agents.agent import Agent
from latchwork.agents.errors import Refused
from latchwork.agents.pipelines.pipeline import Pipeline
from latchwork.agents.tools.builtins import is_builtin
from latchwork.agents.tools.proposal import as_call
from latchwork.agents.tools.tool import AnyTool
from latchwork.agents.values.shapes import ResultShape
from latchwork.evals.cases import EvalCase, ToolSwap
from latchwork.machine.call import Effect

# This is appended to keys and resources. Each trial has a principal of its own, which its child
# runs share.
_PER_TRIAL = "@{call.principal}"


@dataclass
class AgentCopier:
    """Copies agents for all the cases that have the same `model`, `tools` and `live`.

    Attributes:
        case: Any one of those cases.
        functions: The functions that swaps name, by the name that they are given.
        copies: The copy of each agent that has been copied so far.
    """

    case: EvalCase
    functions: Mapping[str, Callable[..., Any]]
    suffix: str
    """This is appended to each copy's name, since one worker serves the copies of every copier."""
    copies: dict[Agent, Agent] = field(default_factory=dict)

    def agent(self, real: Agent) -> Agent:
        """Return the copy of an agent, whose sub-agents are copies too.

        Args:
            real: One of the app's agents. It is not changed.
        """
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
        if is_builtin(real):
            return real
        tool = copy(real)
        vars(tool).pop("definition", None)  # The cached one has the sub-agent's old name.
        tool.agent = real.agent and self.agent(real.agent)
        _isolate_trials(tool)
        if swap := self.case.tools.get(real.name):
            _replace_body(tool, self._body(swap))
        elif self._only_pretends(real):
            _replace_body(tool, _dry_run_body(real))
            tool.result = ResultShape(str)
        return tool

    def _only_pretends(self, tool: AnyTool) -> bool:
        chosen = tool.name in self.case.live or tool.name in self.case.tools
        return tool.effect is not Effect.READ and not tool.agent and not chosen

    def _body(self, swap: ToolSwap) -> Callable[..., Any]:
        if swap.function:
            return self.functions[swap.function]

        def canned(**_: Any) -> Any:
            if swap.refuses:
                raise Refused(swap.refuses)
            if swap.fails:
                raise RuntimeError(swap.fails)
            return swap.returns

        return canned


def _dry_run_body(tool: AnyTool) -> Callable[..., str]:
    def pretend(**arguments: Any) -> str:
        return feedback.dry_run(as_call(tool.name, arguments), needs_person=False)

    return pretend


def _replace_body(tool: AnyTool, function: Callable[..., Any]) -> None:
    tool.use_body(function)
    tool.rate = None
    tool.hooks = {name: hook for name, hook in tool.hooks.items() if name != "reconcile"}


def _isolate_trials(tool: AnyTool) -> None:
    """Give each trial its own business keys, locks and limits.

    Otherwise one trial would be given another's result, or wait for ever on another's lock.
    """
    rule = tool.hooks.get("auto_approve")
    if not tool.resource and rule and rule.takes & {"facts", "call"}:  # Such a tool has one lock.
        tool.resource = f"tool:{tool.name}".replace("{", "{{").replace("}", "}}")
    tool.resource = tool.resource and tool.resource + _PER_TRIAL
    tool.key = tool.key and replace(tool.key, template=tool.key.template + _PER_TRIAL)
    tool.limits = [replace(each, by=(each.by or "") + _PER_TRIAL) for each in tool.limits]
