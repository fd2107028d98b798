"""The same pausing agent in each framework. It keeps nothing in memory, so any process can resume what another saved.

A script lists the commands that the model calls in each reply. The `bash` tool and the model append to files.
"""

import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from support.frameworks import ChatModel  # isort: skip  (it keeps the frameworks offline)

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from permission_system.adapters.langchain import create_agent, gated_graph
from permission_system.adapters.openai_agents import GatedRunner
from permission_system.adapters.pydantic_ai import Permissions


class Ended(NamedTuple):
    saved: str  # all that `run` needs to resume it
    is_paused: bool


class Pausing:
    """`run()` starts a run, and `run(saved)` resumes one. With `native`, the framework is also given that answer."""

    def __init__(self, session, folder, *steps, pause=True, in_tool=None):
        self.session, self.folder, self.pause, self.in_tool = session, Path(folder), pause, in_tool
        self.steps = [[step] if isinstance(step, str) else step for step in steps]

    @property
    def ran(self):
        return self._lines("ran")

    @property
    def told(self):
        """The tool results in each request to the model."""
        return self._lines("told")

    def bash(self, command: str) -> str:
        """Run a command."""
        self._append("ran", command)
        if self.in_tool:
            self.in_tool(command)
        return f"ran {command}"

    def reply(self, results):
        """Each call's id and command. The ids are the same in every reply, as some models' are."""
        self._append("told", results)
        made = 0
        for step in self.steps:
            if made == len(results):
                return [(f"call-{at}", command) for at, command in enumerate(step)]
            made += len(step)
        return []

    def _append(self, name, value):
        with (self.folder / name).open("a") as file:
            file.write(json.dumps(value) + "\n")

    def _lines(self, name):
        file = self.folder / name
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


class PydanticAI(Pausing):
    def agent(self):
        def calls(messages):
            parts = [part for message in messages for part in message.parts]
            return self.reply([str(part.content) for part in parts if part.part_kind == "tool-return"])

        async def respond(messages, _):
            parts = [ToolCallPart("bash", {"command": command}, id) for id, command in calls(messages)]
            return ModelResponse(parts or [TextPart("done")])

        async def stream(messages, _):
            made = [
                DeltaToolCall("bash", json.dumps({"command": each}), tool_call_id=id) for id, each in calls(messages)
            ]
            yield dict(enumerate(made)) or "done"

        return pydantic_ai.Agent(
            FunctionModel(respond, stream_function=stream),
            tools=[self.bash],
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=[Permissions(self.session, pause=self.pause)],
        )

    def run(self, saved=None, native=None):
        options = {"message_history": ModelMessagesTypeAdapter.validate_json(saved)} if saved else {"user_prompt": "go"}
        if native is not None:
            options["deferred_tool_results"] = pydantic_ai.DeferredToolResults(approvals={"call-0": native})
        output, messages = asyncio.run(self._run(options))
        return Ended(messages.decode(), isinstance(output, pydantic_ai.DeferredToolRequests))

    async def _run(self, options):
        result = await self.agent().run(**options)
        return result.output, result.all_messages_json()


class PydanticAIStreamed(PydanticAI):
    async def _run(self, options):
        async with self.agent().run_stream(**options) as result:
            output = await result.get_output()
        return output, result.all_messages_json()


class OpenAI(Pausing):
    def agent(self):
        def respond(call):
            results = [str(item["output"]) for item in call.input if "output" in item]
            calls = [  # the SDK refuses an id that repeats within a run
                function_call("bash", {"command": command}, call_id=f"{id}-{len(results)}")
                for id, command in self.reply(results)
            ]
            return calls or [assistant_message("done")]

        model = ScriptedModel([ModelStep.respond(respond)] * 9)
        return agents.Agent("worker", model=model, tools=[agents.function_tool(self.bash, failure_error_function=None)])

    def run(self, saved=None, native=None):
        async def run():
            agent = self.agent()
            input = await agents.RunState.from_string(agent, saved) if saved else "go"
            for item in input.get_interruptions() if native is not None else ():
                input.approve(item, always_approve=True) if native else input.reject(item)
            result = await self._run(GatedRunner(self.session, pause=self.pause), agent, input)
            return Ended(result.to_state().to_string(), bool(result.interruptions))

        return asyncio.run(run())

    async def _run(self, runner, agent, input):
        return await runner.run(agent, input)


class OpenAIStreamed(OpenAI):
    async def _run(self, runner, agent, input):
        result = await runner.run_streamed(agent, input)
        async for _ in result.stream_events():
            pass
        return result


class LangChain(Pausing):
    """What it saves is the id of a thread in a SQLite checkpointer."""

    def respond(self, messages):
        calls = self.reply([each.text for each in messages if isinstance(each, ToolMessage)])
        tool_calls = [{"name": "bash", "args": {"command": command}, "id": id} for id, command in calls]
        return AIMessage("" if calls else "done", tool_calls=tool_calls)

    def agent(self, checkpointer, respond=None):
        model = ChatModel(respond=respond or self.respond)
        return create_agent(self.session, model, [self.bash], checkpointer=checkpointer, pause=self.pause)

    def run(self, saved=None, native=None):
        thread = saved or uuid4().hex
        input = {"messages": ["go"]} if not saved else None if native is None else Command(resume=native)
        return Ended(thread, self._run(input, {"configurable": {"thread_id": thread}}))

    def _run(self, input, config):
        with closing(sqlite3.connect(self.folder / "threads.db", timeout=60, check_same_thread=False)) as connection:
            return "__interrupt__" in self.agent(SqliteSaver(connection)).invoke(input, config)


class LangChainStreamed(LangChain):
    def _run(self, input, config):
        async def respond(messages):
            return self.respond(messages)

        async def run():
            async with AsyncSqliteSaver.from_conn_string(str(self.folder / "threads.db")) as checkpointer:
                chunks = self.agent(checkpointer, respond).astream(input, config, stream_mode="updates")
                return any(["__interrupt__" in chunk async for chunk in chunks])

        return asyncio.run(run())


class LangGraph(LangChain):
    """One node makes all the calls of a reply, and is run again as a whole."""

    def agent(self, checkpointer):
        builder = StateGraph(MessagesState)
        builder.add_node("model", lambda state: {"messages": [self.respond(state["messages"])]})
        builder.add_node("tools", ToolNode([StructuredTool.from_function(self.bash)]))
        builder.add_edge(START, "model").add_edge("tools", "model")
        builder.add_conditional_edges("model", lambda state: "tools" if state["messages"][-1].tool_calls else END)
        return gated_graph(self.session, builder.compile(checkpointer), pause=self.pause)


EACH_FRAMEWORK = [PydanticAI, OpenAI, LangChain]
EVERY_WAY = [*EACH_FRAMEWORK, PydanticAIStreamed, OpenAIStreamed, LangChainStreamed, LangGraph]
