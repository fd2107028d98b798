"""A runner for the OpenAI Agents SDK."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from permission_system.adapters.common import ToolCall, checked, require, set_to
from permission_system.adapters.openai_pauses import current_point, keys_in, let_tools_pause, pausing, resuming
from permission_system.adapters.openai_tools import UngatedTool as UngatedTool
from permission_system.adapters.openai_tools import cover, current_authorizer, let_functions_be_edited, require_gated
from permission_system.adapters.pauses import Pause, Pauses, checked_pause
from permission_system.adapters.runs import Run, text_of
from permission_system.concurrency import in_background, on_own_thread
from permission_system.errors import needs_extra
from permission_system.gate.call import Decision
from permission_system.session import Session

with needs_extra("openai-agents"):
    import agents
    from agents.lifecycle import RunHooksBase
    from agents.run_internal import tool_execution

if TYPE_CHECKING:
    from permission_system.steering.models import Ticket

require("openai-agents", agents.AgentBase, "get_all_tools")
require("openai-agents", agents.FunctionTool, "tool_input_guardrails", "_mcp_tool_binding")
require("openai-agents", RunHooksBase, "on_tool_start")
require("openai-agents", tool_execution._FunctionToolBatchExecutor, "_execute_single_tool_body")
require("openai-agents", tool_execution, "_invoke_function_tool_with_metadata")
let_tools_pause()
let_functions_be_edited()

Input = str | list[agents.TResponseInputItem] | agents.RunState[Any]


class GatedRunner:
    """Runs agents like the OpenAI Agents SDK's `Runner`, and puts each tool call through a session's gate.

    Each run is a turn, which a person can steer or stop. A stopped run raises `TurnStopped`. With `pause`, a call that
    needs approval ends the run with an interruption, and running the result's `to_state()` resumes it.
    """

    def __init__(self, session: Session, *, pause: Pause = False) -> None:
        self._session = checked(session)
        self._pause = checked_pause(session, pause)
        cover()

    async def run(self, starting_agent: agents.Agent[Any], input: Input, **options: Any) -> agents.RunResult:
        """Run the agent to its end, like `Runner.run` and with the same options."""
        async with self._new_run(input) as run, run.interruptible():
            hooks = _Hooks(run, options)
            try:
                with hooks.gating(input):
                    result = await agents.Runner.run(starting_agent, await hooks.first_input(input), **hooks.options)
                run.pauses.keep(keys_in(result.interruptions))
                return result
            finally:
                hooks.tidy_queue()

    def run_sync(self, starting_agent: agents.Agent[Any], input: Input, **options: Any) -> agents.RunResult:
        """Like `run`, for code that has no running event loop."""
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

    async def run_streamed(
        self, starting_agent: agents.Agent[Any], input: Input, **options: Any
    ) -> agents.RunResultStreaming:
        """Like `Runner.run_streamed`, but you await it, because beginning the turn writes to the ledger."""
        run = await self._new_run(input).__aenter__()
        try:
            hooks = _Hooks(run, options)
            with hooks.gating(input):
                result = agents.Runner.run_streamed(starting_agent, await hooks.first_input(input), **hooks.options)
        except BaseException:
            await run.__aexit__()
            raise
        _end_with_stream(run, hooks, result)
        return result

    def _new_run(self, input: Input) -> "_LeasingRun":
        pauses = Pauses(self._session, self._pause)
        if isinstance(input, agents.RunState):
            resuming(input, pauses)
        return _LeasingRun(self._session, pauses)


class _LeasingRun(Run):
    """Leases the first request's messages as it begins, since that request's input is made right afterwards."""

    def begin(self) -> None:
        super().begin()
        self.first_tickets = self.lease()


def _end_with_stream(run: Run, hooks: "_Hooks", result: agents.RunResultStreaming) -> None:
    stream_events: Any = result.stream_events
    task = result.run_loop_task
    assert task is not None

    def end(_: object) -> None:
        run.over = True
        run.pauses.keep(keys_in(result.interruptions))
        in_background(run.end)
        hooks.tidy_queue()

    async def events_then_end() -> AsyncIterator[agents.StreamEvent]:
        try:
            async with aclosing(stream_events()) as events:
                async for event in events:
                    yield event
        finally:
            if task.done():
                run.pauses.keep(keys_in(result.interruptions))
                await on_own_thread(run.end)
        run.raise_if_overtaken()
        run.raise_if_stopped()

    task.add_done_callback(end)
    run.on_stop_in_loop(result.cancel)
    result.stream_events = events_then_end  # type: ignore[method-assign]


class _Hooks(agents.RunHooks[Any]):
    """Feeds steering messages to the SDK's input queue, and passes each hook on to the program's own.

    The SDK reads that queue before any hook of a request is called, so messages are leased as each tool ends.
    """

    def __init__(self, run: _LeasingRun, options: dict[str, Any]) -> None:
        config = options.get("run_config") or agents.RunConfig()
        config = agents.RunConfig(**config) if isinstance(config, dict) else config
        self._run = run
        self._theirs: agents.RunHooks[Any] = options.get("hooks") or agents.RunHooks()
        self._queue = config.input_queue or agents.RunInputQueue()
        self._leased: list[Ticket] = []
        self._queued: list[str] = []
        self.options: dict[str, Any] = options | {"hooks": self, "run_config": replace(config, input_queue=self._queue)}

    @contextmanager
    def gating(self, input: Input) -> Iterator[None]:
        cover()  # for classes of agent defined since
        with set_to(current_authorizer, self._authorize), self._run.enclosing(), pausing(input, self._run.pauses):
            yield

    async def first_input(self, input: Input) -> Input:
        """The first request of a new run does not read the queue."""
        if isinstance(input, agents.RunState):
            await self._enqueue(self._run.first_tickets)
            return input
        self._leased = self._run.first_tickets
        if not self._leased:
            return input
        messages: list[agents.TResponseInputItem] = [
            {"role": "user", "content": text_of(each)} for each in self._leased
        ]
        return agents.ItemHelpers.input_to_new_input_list(input or []) + messages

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
        if not self._run.is_first_request() or taken:
            await on_own_thread(self._run.advance, *taken)

    async def on_llm_end(self, context: Any, agent: agents.Agent[Any], response: agents.ModelResponse) -> None:
        if any(item.type.endswith("_call") for item in response.output):
            await on_own_thread(self._run.advance)
        await self._theirs.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: agents.Agent[Any], tool: Any) -> None:
        require_gated(tool)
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

    async def _authorize(self, call: ToolCall, **options: Any) -> Decision:
        decision = await self._run.pauses.authorize_async(self._run.session, call, current_point.get(), **options)
        if not decision:  # a function that is denied has no `on_tool_end`
            await self._fill_queue()
        return decision

    async def _fill_queue(self) -> None:
        await self._enqueue(await on_own_thread(self._run.lease))

    async def _enqueue(self, tickets: "list[Ticket]") -> None:
        for at, ticket in enumerate(tickets):
            try:
                self._queue.add_input(text_of(ticket))
            except agents.UserError:  # it is full, and these wait for a later request
                await on_own_thread(self._run.give_back, *tickets[at:])
                return
            self._leased.append(ticket)
            self._queued.append(text_of(ticket))
