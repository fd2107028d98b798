"""What the engine answers."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from permission_system.errors import PermissionSystemError
from permission_system.policy.effects import SEVERITY, Effect, in_plain_words
from permission_system.text import Span as Span

if TYPE_CHECKING:
    from permission_system.policy.effects.entries import Program

Action = Literal["allow", "ask", "deny"]
Lift = Literal["auto_approved", "infrastructure_auto_allowed"]

STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}

# What stands in for a pattern when the engine itself, not a rule, decides.
UNKNOWN_CODE = "<unknown-code>"
SELF_PROTECTION = "<self-protection>"
UNREADABLE = "<unreadable-call>"
SEARCH = "<search>"
BY_EFFECT = "<effect>"  # what stands in for a pattern when a rule under `effects` decides

_QUOTED_AT_MOST = 200


class PolicyError(PermissionSystemError):
    """A policy cannot be read. The message names the file, the line or key, and the fix."""


class Unreadable(Exception):
    """A call is malformed or past a limit, so it is refused without being judged."""


class Finding(NamedTuple):
    """What a policy says of one part of a call: a command, a file or a tool that it uses.

    `surface` is the policy key that it was looked up under, such as `bash` or `path`, and `value` is what was looked
    up. `pattern`, `origin` (the layer) and `file` name the rule that decided. `pattern` is None if that is the
    top-level `*`. `span` is where the part starts and ends in a command line.
    """

    surface: str
    value: str
    action: Action
    pattern: str | None = None
    origin: str | None = None
    file: str | None = None
    reason: str | None = None
    span: Span | None = None
    aliases: tuple[str, ...] = ()
    """Other spellings that an allow rule may match, such as `git log` for `git -C web log`."""
    effect: Effect | None = None
    """What the command or the tool does. None when a path rule judges a file that one of those uses."""
    deferred: bool = False
    """True if it asks only because the policy says `defer`, so a host with rules of its own may decide instead."""
    always: bool = False
    """True if a person must be asked every time, whatever has been granted."""
    line: str | None = None
    """The whole command line, if the command takes its code or its operands from elsewhere in it."""
    approvers: int = 1
    """How many different people must allow it."""


class _VerdictFields(NamedTuple):
    action: Action
    tool: str
    value: str
    findings: Sequence[Finding]
    deciding: Finding
    lifted: Lift | None = None


class Verdict(_VerdictFields):
    """What a policy says of one call, as `Policy.check` returns it. Its `action` is allow, ask or deny.

    `tool` is the policy key for the call, such as `bash`, and `value` its command, path or target. `findings` has one
    `Finding` for each part of the call, and `deciding` is the strictest of them. `lifted` is set if a setting such as
    `yoloMode` allowed a call that the rules alone would not have.
    """

    # What plugins had added to the catalogue, by which grants are offered.
    _added_programs: Mapping[str, "Program"] = {}

    @property
    def effect(self) -> Effect:
        """The most severe thing that any part of the call does, from `read` to `destroy`."""
        found: Effect | None = None
        for finding in self.findings:
            if finding.effect and (found is None or SEVERITY[finding.effect] > SEVERITY[found]):
                found = finding.effect
        return found or "unknown"

    @property
    def deferred(self) -> bool:
        """Whether it asks only because the policy says `defer`, so that a host may decide by its own rules."""
        return self.action == "ask" and self.deciding.deferred

    @property
    def reason(self) -> str:
        """The `explanation` as the agent gets it. A denial adds that it should not try again in another form."""
        is_final = self.action == "deny" and self.deciding.pattern not in (UNREADABLE, SEARCH)
        return f"{self.explanation} {_ADVICE}" if is_final else self.explanation

    @property
    def subject(self) -> str:
        """The part of the call that decides, as the start of a sentence: `bash 'git push'`."""
        finding = self.deciding
        value = finding.value if len(finding.value) <= _QUOTED_AT_MOST else finding.value[:_QUOTED_AT_MOST] + "..."
        return f"The tool '{value}'" if value == finding.surface else f"{finding.surface} '{value}'"

    @property
    def explanation(self) -> str:
        """Why, in a sentence or two for a person: which part of the call decided, and by which rule."""
        finding, subject = self.deciding, self.subject
        if self.lifted:
            return f"{subject} is allowed by {_LIFTS[self.lifted]}."
        people = f" by {finding.approvers} people" if finding.approvers > 1 else ""
        sentence = f"{subject} {_OUTCOMES[self.action]}{people}{_cause(finding)}."
        return f"{sentence} {finding.reason.rstrip('.')}." if finding.reason else sentence


_ADVICE = "Do not retry it in another form: take a different approach, or ask the user."
_OUTCOMES = {"allow": "is allowed", "ask": "needs approval", "deny": "is denied"}
_LIFTS = {"auto_approved": "yoloMode", "infrastructure_auto_allowed": "piInfrastructureReadPaths"}


def _cause(finding: Finding) -> str:
    if finding.pattern in (UNKNOWN_CODE, SELF_PROTECTION, UNREADABLE, SEARCH):
        return ""
    if finding.pattern == BY_EFFECT and finding.effect:
        return f" because it {in_plain_words(finding.effect)}"
    if finding.pattern is None:
        return " by default, as no rule matches it"
    return f" {'under' if finding.action == 'ask' else 'by'} the rule '{finding.pattern}'"
