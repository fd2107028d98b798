"""A runner for the OpenAI Agents SDK."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from permission_system.adapters import openai_tools
from permission_system.adapters.common import ToolCall, checked
from permission_system.adapters.runs import Run, text_of
from permission_system.concurrency import in_background
from permission_system.errors import needs_extra
from permission_system.gate.call import Decision
from permission_system.session import Session

with needs_extra("openai-agents"):
    from agents import (
        Agent,
        ItemHelpers,
        ModelResponse,
        RunConfig,
        RunHooks,
        RunInputQueue,
        Runner,
        RunResult,
        RunResultStreaming,
        RunState,
        StreamEvent,
        TResponseInputItem,
        UserError,
    )

if TYPE_CHECKING:
    from permission_system.steering.models import Ticket

Input = str | list[TResponseInputItem] | RunState[Any]


class GatedRunner:
    """Takes the place of `Runner`, with the same options. A Stop raises `TurnStopped`."""

    def __init__(self, session: Session) -> None:
        self._session = checked(session)
        openai_tools.cover()

    async def run(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        async with Run(self._session) as run, run.interruptible():
            hooks = _Hooks(run, options)
            try:
                with hooks.gating():
                    return await Runner.run(starting_agent, await hooks.first_input(input), **hooks.options)
            finally:
                hooks.tidy_queue()

    def run_sync(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        # The SDK's clients stay bound to the thread's loop, so that loop is kept from one run to the next.
        try:
            loop = asyncio.get_event_loop()
        except RuntimeError:
            loop = asyncio.new_event_loop()
            asyncio.set_event_loop(loop)
        if loop.is_running():
            raise RuntimeError("run_sync cannot be called in a running event loop: await run instead")
        task = loop.create_task(self.run(starting_agent, input, **options))
        try:
            return loop.run_until_complete(task)
        finally:
            if task.cancel():  # interrupted from the keyboard
                loop.run_until_complete(asyncio.wait([task]))

    async def run_streamed(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResultStreaming:
        """Unlike the SDK's it is awaited, because beginning the turn writes to the ledger."""
        run = await Run(self._session).__aenter__()
        try:
            hooks = _Hooks(run, options)
            with hooks.gating():
                result = Runner.run_streamed(starting_agent, await hooks.first_input(input), **hooks.options)
        except BaseException:
            await run.__aexit__()
            raise
        _end_with_stream(run, hooks, result)
        return result


def _end_with_stream(run: Run, hooks: "_Hooks", result: RunResultStreaming) -> None:
    stream_events: Any = result.stream_events
    task = result.run_loop_task
    assert task is not None

    def end(_: object) -> None:
        run.over = True
        in_background(run.end)
        hooks.tidy_queue()

    async def events_then_end() -> AsyncIterator[StreamEvent]:
        try:
            async with aclosing(stream_events()) as events:
                async for event in events:
                    yield event
        finally:
            if task.done():
                await run.off_loop(run.end)
        run.raise_if_stopped()

    task.add_done_callback(end)
    run.on_stop_in_loop(result.cancel)
    result.stream_events = events_then_end  # type: ignore[method-assign]


class _Hooks(RunHooks[Any]):
    """Feeds steering messages to the SDK's input queue, and passes each hook on to the program's own.

    The SDK reads that queue before any hook of a request is called, so messages are leased as each tool ends.
    """

    def __init__(self, run: Run, options: dict[str, Any]) -> None:
        config = options.get("run_config") or RunConfig()
        config = RunConfig(**config) if isinstance(config, dict) else config
        self._run = run
        self._theirs: RunHooks[Any] = options.get("hooks") or RunHooks()
        self._queue = config.input_queue or RunInputQueue()
        self._leased: list[Ticket] = []
        self._queued: list[str] = []
        self.options: dict[str, Any] = options | {"hooks": self, "run_config": replace(config, input_queue=self._queue)}

    @contextmanager
    def gating(self) -> Iterator[None]:
        openai_tools.cover()  # for classes of agent defined since
        token = openai_tools.authorizer.set(self._authorize)
        try:
            with self._run.enclosing():
                yield
        finally:
            openai_tools.authorizer.reset(token)

    async def first_input(self, input: Input) -> Input:
        """The first request of a new run does not read the queue."""
        if isinstance(input, RunState):
            await self._fill_queue()
            return input
        self._leased = await self._run.off_loop(self._run.lease)
        if not self._leased:
            return input
        messages: list[TResponseInputItem] = [{"role": "user", "content": text_of(each)} for each in self._leased]
        return ItemHelpers.input_to_new_input_list(input or []) + messages

    def tidy_queue(self) -> None:
        """What the run did not take is the next turn's, and must not also wait in a queue that the program keeps."""
        if self._queued:
            for text in self._queue.take_pending_input():
                if text not in self._queued:
                    self._queue.add_input(text)

    async def on_llm_start(self, *arguments: Any) -> None:
        await self._theirs.on_llm_start(*arguments)
        waiting = self._queue.pending_input
        taken = [ticket for ticket in self._leased if text_of(ticket) not in waiting]
        self._leased = [ticket for ticket in self._leased if ticket not in taken]
        await self._run.off_loop(self._run.request_begins, *taken)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        if any(item.type.endswith("_call") for item in response.output):
            await self._run.off_loop(self._run.advance)
        await self._theirs.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        openai_tools.require_gated(tool)
        await self._theirs.on_tool_start(context, agent, tool)

    async def on_tool_end(self, *arguments: Any) -> None:
        await self._theirs.on_tool_end(*arguments)
        await self._fill_queue()

    async def on_handoff(self, *arguments: Any, **named: Any) -> None:
        await self._theirs.on_handoff(*arguments, **named)
        await self._fill_queue()

    async def on_agent_start(self, *arguments: Any) -> None:
        await self._theirs.on_agent_start(*arguments)

    async def on_agent_end(self, *arguments: Any) -> None:
        await self._theirs.on_agent_end(*arguments)

    async def _authorize(self, call: ToolCall) -> Decision:
        decision = await self._run.session.authorize_async(*call)
        if not decision:  # a function that is denied has no `on_tool_end`
            await self._fill_queue()
        return decision

    async def _fill_queue(self) -> None:
        tickets = await self._run.off_loop(self._run.lease)
        for at, ticket in enumerate(tickets):
            try:
                self._queue.add_input(text_of(ticket))
            except UserError:  # it is full, and these wait for a later request
                await self._run.off_loop(self._run.give_back, *tickets[at:])
                return
            self._leased.append(ticket)
            self._queued.append(text_of(ticket))
