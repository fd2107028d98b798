"""One module for each host: its events, its output and its settings. They only translate."""

from permission_system.hook.agent_host import AgentHost
from permission_system.plugins.hosts.claude_code import ClaudeCode
from permission_system.plugins.hosts.codex import Codex
from permission_system.plugins.hosts.gemini import Gemini

HOSTS: dict[str, AgentHost] = {host.name: host for host in (ClaudeCode(), Codex(), Gemini())}
