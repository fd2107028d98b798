"""One module for each host: its events, its output and its settings. They only translate."""

from permission_system.hook.hosts.base import Host
from permission_system.hook.hosts.claude_code import ClaudeCode
from permission_system.hook.hosts.codex import Codex
from permission_system.hook.hosts.gemini import Gemini

HOSTS: dict[str, Host] = {host.name: host for host in (ClaudeCode(), Codex(), Gemini())}
