"""A client for the Claude Agent SDK."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from permission_system.adapters import claude_code
from permission_system.adapters.common import checked, require
from permission_system.adapters.runs import Run, TurnFollower, as_context
from permission_system.concurrency import on_own_thread
from permission_system.errors import needs_extra
from permission_system.gate.call import Decision
from permission_system.gate.deferral import Deferral, LeftCall, LeftCalls
from permission_system.session import Session

with needs_extra("claude-agent-sdk"):
    import claude_agent_sdk as sdk

require("claude-agent-sdk", sdk.ClaudeAgentOptions, "hooks", "can_use_tool")
require("claude-agent-sdk", sdk.HookMatcher, "on_failure")

UserInput = str | AsyncIterable[dict[str, Any]]

# Seconds, and near the most that the CLI's timers hold. The session's own deadline is the one that counts.
_HOOK_TIMEOUT = 24 * 24 * 3600


async def query(
    session: Session, *, prompt: UserInput, options: sdk.ClaudeAgentOptions | None = None
) -> AsyncIterator[sdk.Message]:
    """The SDK's `query`, gated: one prompt, and the messages up to its result."""
    async with GatedClient(session, options) as client:
        await client.query(prompt)
        async for message in client.receive_response():
            yield message


class GatedClient(sdk.ClaudeSDKClient):
    """A `ClaudeSDKClient` that puts each tool call through a session's gate.

    A turn lasts from a prompt to its result. A person can steer it, or stop it, which interrupts the client.
    """

    def __init__(
        self, session: Session, options: sdk.ClaudeAgentOptions | None = None, transport: sdk.Transport | None = None
    ) -> None:
        self._session = checked(session)
        self._run: Run | None = None
        self._between_turns = TurnFollower(session)
        self._left = LeftCalls()
        self._remarks: dict[str, str] = {}  # for the results to come, by the id of the call
        self._interrupting: asyncio.Task[None] | None = None
        super().__init__(self._gated(options or sdk.ClaudeAgentOptions()), transport)

    async def connect(self, prompt: UserInput | None = None) -> None:
        try:
            if prompt is not None:
                await self._begin()
            await super().connect(prompt)
        except BaseException:
            await self._end()
            raise

    async def query(self, prompt: UserInput, session_id: str = "default") -> None:
        await self._begin()
        try:
            await super().query(prompt, session_id)
        except BaseException:
            await self._end()
            raise

    def receive_messages(self) -> AsyncIterator[sdk.Message]:
        return self._ending_turns(super().receive_messages())

    def receive_response(self) -> AsyncIterator[sdk.Message]:
        return self._ending_turns(super().receive_response())

    async def disconnect(self) -> None:
        try:
            await super().disconnect()
        finally:
            await self._end()

    def _gated(self, options: sdk.ClaudeAgentOptions) -> sdk.ClaudeAgentOptions:
        """The gate is a hook, because the SDK skips `can_use_tool` for whatever the CLI's own rules allow."""
        hooks: dict[Any, list[sdk.HookMatcher]] = dict((options.hooks or {}).items())
        theirs = [
            replace(matcher, hooks=[partial(self._judging_edits, hook) for hook in matcher.hooks])
            for matcher in hooks.get("PreToolUse", ())
        ]
        judge = partial(self._judge, can_edit=not theirs)  # of two hooks that edit a call, either may win
        hooks["PreToolUse"] = [*theirs, sdk.HookMatcher(hooks=[judge], timeout=_HOOK_TIMEOUT, on_failure="block")]
        for event in ("UserPromptSubmit", "PostToolUse", "PostToolUseFailure"):
            hooks[event] = [*hooks.get(event, ()), sdk.HookMatcher(hooks=[self._steer])]
        hooks["PostToolBatch"] = [*hooks.get("PostToolBatch", ()), sdk.HookMatcher(hooks=[self._after_batch])]
        if not (options.can_use_tool or options.permission_prompt_tool_name):  # a hook would race either of them
            answering = sdk.HookMatcher(hooks=[self._answer_prompt], timeout=_HOOK_TIMEOUT)
            hooks["PermissionRequest"] = [*hooks.get("PermissionRequest", ()), answering]
        callback = options.can_use_tool and partial(self._judging_callback, options.can_use_tool)
        return replace(options, hooks=hooks, can_use_tool=callback)

    async def _judge(self, event: Any, *_: object, can_edit: bool) -> Any:
        return _ruling(await self._before_host(event, can_edit=can_edit))

    async def _judging_edits(self, hook: Any, event: Any, *arguments: Any) -> Any:
        """Hooks run side by side, so the gate's own never sees what another puts in the input's place."""
        output = await hook(event, *arguments)
        edited = (output or {}).get("hookSpecificOutput", {}).get("updatedInput")
        if edited is None or edited == event["tool_input"]:
            return output
        decision = await self._before_host(event | {"tool_input": edited})
        return output if _may_go_on(decision) else _ruling(decision)

    async def _judging_callback(
        self, callback: sdk.CanUseTool, tool: str, input: dict[str, Any], context: sdk.ToolPermissionContext
    ) -> sdk.PermissionResult:
        event = {
            "tool_name": tool,
            "tool_input": input,
            "agent_id": context.agent_id,
            "tool_use_id": context.tool_use_id,
        }
        # With nobody of its own to ask, the session leaves the prompt to the callback.
        if self._session.can_ask:
            decision = await self._ask_for_host(
                event, suggests_rules=bool(context.suggestions), can_edit=bool(context.suggestions)
            )
            if decision is not None and not decision:
                return sdk.PermissionResultDeny(message=decision.message)
            if decision and context.suggestions:  # without any, an ask rule wants the callback to see the call
                return sdk.PermissionResultAllow(updated_input=decision.input)
        judged = repr(input)
        result = await callback(tool, input, context)
        if isinstance(result, sdk.PermissionResultDeny) or repr(edited := result.updated_input or input) == judged:
            return result
        decision = await self._authorize(event | {"tool_input": edited}, Deferral())
        return result if _may_go_on(decision) else sdk.PermissionResultDeny(message=decision.message)

    async def _answer_prompt(self, event: Any, *_: object) -> Any:
        decision = await self._ask_for_host(
            event, suggests_rules=bool(event.get("permission_suggestions")), can_edit=True
        )
        if decision is None:
            return {}
        answer = (
            {"behavior": "allow", **_updated_input(decision)}
            if decision
            else {"behavior": "deny", "message": decision.message}
        )
        return {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": answer}}

    async def _after_batch(self, event: Any, *_: object) -> Any:
        results = [(each["tool_use_id"], each.get("tool_response")) for each in event["tool_calls"]]
        remarks = [self._remarks.pop(id, "") for id, _ in results]
        context = "\n\n".join(filter(None, [*remarks, claude_code.invite_retries(self._left, results)]))
        output = {"hookSpecificOutput": {"hookEventName": "PostToolBatch", "additionalContext": context}}
        return output if context else {}

    async def _before_host(self, event: dict[str, Any], *, can_edit: bool = False) -> Decision:
        """Judge a call that Claude Code has yet to hold against its own rules."""
        call = event.get("agent_id"), event["tool_name"], event["tool_input"]
        deferral = Deferral(host_asks=self._left.take_refused(*call))
        decision = await self._authorize(event, deferral, can_edit=can_edit)
        if decision.resolution == "left_to_host":
            place = event.get("cwd", self.options.cwd), event.get("permission_mode")
            self._left.add(LeftCall(event.get("tool_use_id"), *call, deferral, *place))
        return decision

    async def _ask_for_host(self, event: dict[str, Any], *, suggests_rules: bool, can_edit: bool) -> Decision | None:
        """Claude Code wants approval. That becomes our ask, if the call was left to it."""
        alike = self._left.like(event.get("agent_id"), event["tool_name"], event["tool_input"])
        if not alike or event["tool_name"] in claude_code.CONVERSING:
            return None
        left = alike[-1]
        self._left.end(left.id)
        left.deferral.host_asks = True
        left.deferral.caution = claude_code.caution(left.mode, left.input, suggests_rules=suggests_rules)
        return await self._authorize(
            event | {"cwd": left.cwd, "tool_use_id": event.get("tool_use_id") or left.id},
            left.deferral,
            can_edit=can_edit,
        )

    async def _authorize(self, event: dict[str, Any], deferral: Deferral, *, can_edit: bool = False) -> Decision:
        agent = self._run or self._between_turns
        if event.get("agent_id"):
            agent = agent.subagent(event["agent_id"], event.get("agent_type"))
        cwd, id = event.get("cwd", self.options.cwd), event.get("tool_use_id")
        options: dict[str, Any] = {"can_edit": can_edit and bool(id), "can_note": bool(id)}
        decision = await agent.session.authorize_async(
            event["tool_name"], event["tool_input"], cwd=cwd, call_id=id, deferral=deferral, **options
        )
        if id and decision.remark:
            self._remarks[id] = decision.remark
        return decision

    async def _steer(self, event: Any, *_: object) -> Any:
        run = self._run
        if not run or event.get("agent_id") or not (tickets := await on_own_thread(run.before_request)):
            return {}
        await on_own_thread(run.advance, *tickets)
        return {
            "hookSpecificOutput": {"hookEventName": event["hook_event_name"], "additionalContext": as_context(tickets)}
        }

    async def _begin(self) -> None:
        if self._run:  # the CLI adds a second prompt to the turn that is running
            await on_own_thread(self._run.advance)
        else:
            self._run = await Run(self._session).__aenter__()
            self._run.on_stop_in_loop(self._start_interrupt)

    async def _end(self) -> None:
        run, self._run = self._run, None
        if run:
            await run.__aexit__()
        for agent in filter(None, (run, self._between_turns)):
            await asyncio.to_thread(agent.end_subagents, *agent.subagents)

    def _start_interrupt(self) -> None:
        async def interrupt() -> None:
            with suppress(Exception):  # the CLI has gone, and the stopped turn allows nothing more anyway
                await self.interrupt()

        self._interrupting = asyncio.create_task(interrupt())

    async def _ending_turns(self, messages: Any) -> AsyncIterator[sdk.Message]:
        try:
            async with aclosing(messages):
                async for message in messages:
                    if isinstance(message, sdk.ResultMessage):
                        await self._end()
                    yield message
        except Exception:
            await self._end()
            raise


def _may_go_on(decision: Decision) -> bool:
    return decision.allowed or decision.resolution == "left_to_host"


def _ruling(decision: Decision) -> dict[str, Any]:
    if decision.resolution == "left_to_host":
        return {}
    return {
        "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "allow" if decision else "deny",
            "permissionDecisionReason": decision.message,
            **_updated_input(decision),
        }
    }


def _updated_input(decision: Decision) -> dict[str, Any]:
    return {} if decision.input is None else {"updatedInput": decision.input}
