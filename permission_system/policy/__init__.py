"""Judges a tool call against a policy. Reads files and changes nothing."""

from permission_system.policy.files import PolicySettings
from permission_system.policy.paths import find_project
from permission_system.policy.policy import Policy
from permission_system.policy.verdict import Action, Finding, PolicyError, Verdict

__all__ = ["Action", "Finding", "Policy", "PolicyError", "PolicySettings", "Verdict", "find_project"]
