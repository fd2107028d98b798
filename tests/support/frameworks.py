"""The same scripted agent in each framework: real libraries, a `bash` tool that runs nothing, and no network.

A script lists the commands that the model calls, one step for each reply. After the last it says "done".
"""

import asyncio
import inspect
import json
import os
from itertools import count

os.environ |= {"PYDANTIC_AI_NO_VERSION_CHECK": "1", "PYDANTIC_AI_NO_BANNER": "1", "FASTMCP_CHECK_FOR_UPDATES": "off"}

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from permission_system.adapters.langchain import create_agent
from permission_system.adapters.openai_agents import GatedRunner
from permission_system.adapters.pydantic_ai import Permissions
from permission_system.adapters.runs import TurnStopped

agents.set_tracing_disabled(True)
_ids = count()

RULES = {"permission": {"*": "allow", "bash": {"*": "ask", "echo *": "allow", "rm *": "deny"}}}


def call_id():
    return f"call-{next(_ids)}"


class Scripted:
    """`in_tool(command)` and `in_model(request number)` may be async. `run` returns the history's texts."""

    stopped = TurnStopped

    def __init__(self, session, *steps, in_tool=None, in_model=None):
        self.session = session
        self.ran = []
        self.requests = []  # the texts of each
        self._steps = [[step] if isinstance(step, str) else step for step in steps]
        self._in_tool, self._in_model = in_tool, in_model

    async def bash(self, command: str) -> str:
        """Run a command."""
        self.ran.append(command)
        await _call(self._in_tool, command)
        return f"ran {command}"

    async def reply(self, texts):
        self.requests.append(texts)
        await _call(self._in_model, len(self.requests))
        return self._steps.pop(0) if self._steps else []


async def _call(function, argument):
    if function and inspect.isawaitable(result := function(argument)):
        await result


class PydanticAI(Scripted):
    stopped = pydantic_ai.exceptions.RunCancelled

    def agent(self):
        async def respond(messages, _):
            calls = [ToolCallPart("bash", {"command": each}) for each in await self.reply(self.texts(messages))]
            return ModelResponse(calls or [TextPart("done")])

        async def stream(messages, _):
            commands = await self.reply(self.texts(messages))
            calls = {at: DeltaToolCall("bash", json.dumps({"command": each})) for at, each in enumerate(commands)}
            yield calls or "done"

        model = FunctionModel(respond, stream_function=stream)
        return pydantic_ai.Agent(model, tools=[self.bash], capabilities=[Permissions(self.session)])

    async def run(self):
        return self.texts((await self.agent().run("go")).new_messages())

    @staticmethod
    def texts(messages):
        return [part.content for message in messages for part in message.parts if hasattr(part, "content")]


class PydanticAIStreamed(PydanticAI):
    async def run(self):
        async with self.agent().run_stream("go") as result:
            await result.get_output()
        return self.texts(result.new_messages())


class OpenAI(Scripted):
    def agent(self, **options):
        async def respond(call):
            commands = await self.reply(self.texts(call.input))
            calls = [function_call("bash", {"command": each}, call_id=call_id()) for each in commands]
            return calls or [assistant_message("done")]

        model = ScriptedModel([ModelStep.respond(respond)] * 9)
        tool = agents.function_tool(self.bash, failure_error_function=None, **options)
        return agents.Agent("worker", model=model, tools=[tool])

    async def run(self):
        return self.texts((await GatedRunner(self.session).run(self.agent(), "go")).to_input_list())

    @staticmethod
    def texts(items):
        found = [item.get("output") or item.get("content") for item in items]
        return [each if isinstance(each, str) else each[0]["text"] for each in found if each]


class OpenAIStreamed(OpenAI):
    async def run(self):
        result = await GatedRunner(self.session).run_streamed(self.agent(), "go")
        async for _ in result.stream_events():
            pass
        return self.texts(result.to_input_list())


class ChatModel(BaseChatModel):
    """`respond(messages)` gives an `AIMessage`, and is a coroutine function unless the run is sync."""

    respond: object
    _llm_type = property(lambda _: "scripted")

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        return ChatResult(generations=[ChatGeneration(message=self.respond(messages))])

    async def _agenerate(self, messages, *_, **__):
        return ChatResult(generations=[ChatGeneration(message=await self.respond(messages))])


def ai_message(*calls):
    """Each call is a tool's name and its arguments."""
    tool_calls = [{"name": name, "args": arguments, "id": call_id()} for name, arguments in calls]
    return AIMessage("" if calls else "done", tool_calls=tool_calls)


class LangChain(Scripted):
    async def respond(self, messages):
        return ai_message(*[("bash", {"command": each}) for each in await self.reply(self.texts(messages))])

    def tool(self):
        return StructuredTool.from_function(coroutine=self.bash)

    def agent(self, **options):
        return create_agent(self.session, ChatModel(respond=self.respond), [self.tool()], **options)

    async def run(self):
        return self.texts((await self.agent().ainvoke({"messages": ["go"]}))["messages"])

    @staticmethod
    def texts(messages):
        return [message.text for message in messages if message.text]


class LangChainSync(LangChain):
    """It runs on a thread, and waits there for the script's callbacks."""

    async def run(self):
        loop = asyncio.get_running_loop()

        def wait(coroutine):
            return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

        def bash(command: str) -> str:
            """Run a command."""
            return wait(self.bash(command))

        agent = create_agent(self.session, ChatModel(respond=lambda messages: wait(self.respond(messages))), [bash])
        return self.texts((await asyncio.to_thread(agent.invoke, {"messages": ["go"]}))["messages"])


ASYNC = [PydanticAI, PydanticAIStreamed, OpenAI, OpenAIStreamed, LangChain]
ALL = [*ASYNC, LangChainSync]
