"""The built-in hosts, one module each. They are registered as a plugin's would be."""

from collections.abc import Callable

from permission_system.plugins.hosts.claude_code import ClaudeCode
from permission_system.plugins.hosts.codex import Codex
from permission_system.plugins.hosts.copilot import Copilot
from permission_system.plugins.hosts.gemini import Gemini
from permission_system.plugins.hosts.opencode import Opencode
from permission_system.plugins.hosts.others import CursorAgent, Frameworks
from permission_system.plugins.hosts.pi import Pi
from permission_system.policy.hosts import HostProfile


def register_hosts(register: Callable[[HostProfile], None]) -> None:
    for host in (ClaudeCode, Codex, Gemini, Opencode, Pi, Copilot, CursorAgent, Frameworks):
        register(host())
