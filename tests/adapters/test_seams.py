"""An adapter refuses to load once a method that it wraps or overrides has gone from its framework."""

import importlib
import pkgutil
import runpy

import pytest

from permission_system.adapters.common import UnsupportedFramework


@pytest.mark.parametrize(
    ("adapter", "owner", "name"),
    [
        ("fastmcp", "fastmcp.server.middleware:Middleware", "on_call_tool"),
        ("langchain", "langgraph.prebuilt:ToolNode", "_execute_tool_sync"),
        ("langchain", "langgraph.prebuilt:ToolNode", "_execute_tool_async"),
        ("langchain", "langchain.agents.middleware:ShellToolMiddleware", "_get_or_create_resources"),
        ("openai_agents", "agents:AgentBase", "get_all_tools"),
        ("openai_agents", "agents.lifecycle:RunHooksBase", "on_tool_start"),
        ("pydantic_ai", "pydantic_ai.capabilities:AbstractCapability", "get_wrapper_toolset"),
        ("pydantic_ai", "pydantic_ai.capabilities:AbstractCapability", "before_output_process"),
    ],
)
def test_a_missing_seam_is_named_before_anything_runs(monkeypatch, adapter, owner, name):
    source = importlib.import_module(f"permission_system.adapters.{adapter}").__file__
    monkeypatch.delattr(pkgutil.resolve_name(owner), name)

    with pytest.raises(UnsupportedFramework, match=rf"has no \w+\.{name}, so its tools cannot be gated"):
        runpy.run_path(source)
