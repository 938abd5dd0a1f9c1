import json

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from latchwork.adapters.langgraph import aload_tools
from tests.adapters.driver import Driver


class Follower(BaseChatModel):
    _llm_type = "follower"
    offered: dict = {}  # noqa: RUF012

    def bind_tools(self, tools, **options):
        self.offered.update({each.name: each.args_schema for each in tools})
        return self

    def _generate(self, messages, *_, **options):
        last = max(i for i, each in enumerate(messages) if each.type == "human")
        if told := [str(each.content) for each in messages[last + 2 :]]:
            reply = AIMessage(json.dumps(told))
        else:
            reply = asking(*json.loads(messages[last].content))
        return ChatResult(generations=[ChatGeneration(message=reply)])


def asking(*calls):
    return AIMessage("", tool_calls=[{"id": i, "name": n, "args": a} for i, n, a in calls])


class App(Driver):
    from_the_pause = False
    """Whether to resume from the checkpoint of the pause, and not from the thread's latest."""

    async def start(self, *calls):
        return await self.run({"messages": [("user", json.dumps(calls))]})

    async def resume(self):
        answer = None if self.client else Command(resume={"decisions": [{"type": "approve"}]})
        at = {"checkpoint_id": self.state.read_text()} if self.from_the_pause else {}
        return await self.run(answer, **at)

    async def run(self, input, **at):
        @tool
        def pay(amount: int) -> str:
            """Pay an amount."""
            return self.pay(amount)

        tools, middleware = [pay], [HumanInTheLoopMiddleware({"pay": True})]
        if self.client:
            tools = await aload_tools(self.client, "bank", pause=self.pause, options=self.options)
            middleware = []
        model, watcher = Follower(), BaseCallbackHandler()
        watcher.on_tool_end = lambda *_, **__: self.after_tool()
        config = {"configurable": {"thread_id": self.thread, **at}, "callbacks": [watcher]}
        async with AsyncSqliteSaver.from_conn_string(str(self.folder / "checkpoints")) as saver:
            agent = create_agent(model, tools, middleware=middleware, checkpointer=saver)
            result = await agent.ainvoke(input, config, durability="sync")
            self.offered = model.offered
            if "__interrupt__" not in result:
                return json.loads(result["messages"][-1].content)
            paused = await agent.aget_state(config)
            self.state.write_text(paused.config["configurable"]["checkpoint_id"])
            return None
