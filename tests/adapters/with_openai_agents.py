import json

from agents import Agent, Runner, RunState, SQLiteSession, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from latchwork.adapters.openai_agents import load_tools, release
from tests.adapters.driver import Driver


class App(Driver):
    remembers = False
    """Whether the conversation is kept in a session."""

    def reply(self, request):
        self.offered = {tool.name: tool.params_json_schema for tool in request.tools}
        items = request.input
        last = max(i for i, each in enumerate(items) if each.get("role") == "user")
        if told := [str(each["output"]) for each in items[last:] if "output" in each]:
            self.after_tool()
            return [assistant_message(json.dumps(told))]
        calls = json.loads(items[last]["content"])
        return [function_call(name, args, call_id=id) for id, name, args in calls]

    async def agent(self):
        @function_tool(needs_approval=True)
        def pay(amount: int) -> str:
            return self.pay(amount)

        tools = [pay]
        if self.client:
            options = {"pause": self.pause, "options": self.options}
            tools = await load_tools(self.client, "bank", thread=chat_of, **options)
        return Agent("clerk", model=ScriptedModel([ModelStep.respond(self.reply)] * 2), tools=tools)

    async def start(self, *calls):
        return await self.run(await self.agent(), json.dumps(calls), context={"chat": self.thread})

    async def resume(self):
        agent = await self.agent()
        state = await RunState.from_string(agent, self.state.read_text())
        release(state)
        if not self.client:
            state.approve(*state.get_interruptions())
        return await self.run(agent, state)

    async def run(self, agent, input, **options):
        session = SQLiteSession(self.thread, self.folder / "sessions") if self.remembers else None
        result = await Runner.run(agent, input, session=session, **options)
        if not result.interruptions:
            return json.loads(result.final_output)
        self.state.write_text(result.to_state().to_string())
        return None


def chat_of(run):
    return run.context["chat"]
