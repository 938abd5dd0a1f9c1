import json

from pydantic import TypeAdapter
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    ModelMessage,
    ModelResponse,
    TextPart,
    Tool,
    ToolCallPart,
)
from pydantic_ai.models.function import FunctionModel

from latchwork.adapters.pydantic_ai import LatchworkToolset
from tests.adapters.driver import Driver

SAVED = TypeAdapter(tuple[list[ModelMessage], DeferredToolRequests])


class App(Driver):
    history = None

    def reply(self, messages, info):
        self.offered = {tool.name: tool.parameters_json_schema for tool in info.function_tools}
        last = max(i for i, each in enumerate(messages) if each.parts[0].part_kind == "user-prompt")
        if told := [p for each in messages[last + 2 :] for p in each.parts]:
            self.after_tool()
            return ModelResponse([TextPart(json.dumps([str(part.content) for part in told]))])
        calls = json.loads(messages[last].parts[0].content)
        return ModelResponse([ToolCallPart(name, args, id) for id, name, args in calls])

    def agent(self):
        def pay(amount: int) -> str:
            return self.pay(amount)

        self.bank = LatchworkToolset(self.client, "bank", pause=self.pause, options=self.options)
        own = {"tools": [Tool(pay, requires_approval=True)]}
        tools = {"toolsets": [self.bank]} if self.client else own
        return Agent(FunctionModel(self.reply), output_type=[str, DeferredToolRequests], **tools)

    async def start(self, *calls):
        run = {"conversation_id": self.thread, "message_history": self.history}
        return self.finish(await self.agent().run(json.dumps(calls), **run))

    async def resume(self):
        agent, (history, requests) = self.agent(), SAVED.validate_json(self.state.read_bytes())
        results = requests.build_results(approve_all=True)
        results.update(await self.bank.results(requests))
        return self.finish(await agent.run(message_history=history, deferred_tool_results=results))

    def finish(self, result):
        self.history = result.all_messages()
        if isinstance(result.output, str):
            return json.loads(result.output)
        self.state.write_bytes(SAVED.dump_json((self.history, result.output)))
        return None
