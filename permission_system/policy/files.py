"""Policy files: decoding one, the layer of rules and settings that it states, and reading it again when it changes.

Every error names the file, the place in it, and the fix.
"""

import hashlib
import json
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import jsonc

from permission_system.policy import conditions, paths, repository
from permission_system.policy.rules import Rule, holds_patterns
from permission_system.policy.verdict import BY_EFFECT, Action, PolicyError
from permission_system.policy.wildcards import is_catch_all
from permission_system.text import lazy_pattern

MAX_BYTES = 2 * 1024 * 1024
PROJECT_FILE = ".permission-system/policy.json"

_COMMENT = r"/\*.*?\*/|//[^\r\n]*"
_TOKEN = lazy_pattern(rf'{_COMMENT}|,(?=(?:\s|{_COMMENT})*+[]}}])|("(?:\\.|[^\\"\n])*+"|\S)', re.DOTALL)
_SYNTAX_FIXES = {
    "Expecting ',' delimiter": "add a comma after the previous entry, or close the bracket that is open",
    "Expecting ':' delimiter": "put a colon between the key and its value",
    "Expecting property name": 'write the key in straight double quotes, like "bash"',
    "Expecting value": 'write a value here; text needs straight double quotes, like "allow"',
    "Extra data": "remove what follows the closing brace",
    "Invalid \\": "write a backslash twice",
    "Invalid control character": "close the quotation on this line",
    "Unterminated string": "close the quotation",
}


def read_bytes(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"{path}: cannot be read: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise PolicyError(f"{path}: larger than the limit of 2 MiB. Merge rules with wildcards.")
    return content


def decode(content: bytes, name: str) -> Any:
    """JSON with comments and trailing commas."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(data := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise PolicyError(
                f"{name}: the key {json.dumps(key, ensure_ascii=False)} appears twice in one object. Keep only one."
            )
        return data

    try:
        text = content.decode(json.detect_encoding(content))
        return jsonc.loads(text, object_pairs_hook=unique)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"{name}, line {line}: not valid UTF-8. Save the file as UTF-8.") from error
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise PolicyError(
                f"{name}: the file is empty. Write {{}} for a policy that asks about everything."
            ) from error
        fix = next((fix for start, fix in _SYNTAX_FIXES.items() if error.msg.startswith(start)), error.msg)
        raise PolicyError(f"{name}, line {_line(text, error)}: not valid JSON: {fix}.") from error
    except (RecursionError, ValueError) as error:
        raise PolicyError(f"{name}: nested too deeply, or holds too long a number, to be a policy.") from error


def _line(text: str, error: json.JSONDecodeError) -> int:
    """The library counts lines after it has cut comments and trailing commas, so count tokens instead."""
    before = sum(1 for token in _TOKEN.finditer(error.doc) if token[1] and token.end() <= error.pos)
    starts = (token.start() for token in _TOKEN.finditer(text) if token[1])
    return text.count("\n", 0, next(islice(starts, before, None), len(text.rstrip()))) + 1


_TEN_MINUTES_MS = 600_000
_KINDS_OF: dict[str, Action] = {"defer": "ask", "secret": "deny"}
_AGENT_ORIGINS = {"global": "agent", "project": "project-agent"}


class PolicySettings(NamedTuple):
    """What a policy states besides rules. `yolo_mode` holds the file's key `yoloMode`, and so on.

    `states_prompt_timeout` is no key: it says whether the policy has a `promptTimeoutMs` of its own.
    """

    yolo_mode: bool = False
    permission_review_log: bool = True
    authorizer_chain: tuple[str, ...] = ()
    prompt_timeout_ms: int = _TEN_MINUTES_MS
    forwarding_timeout_ms: int = _TEN_MINUTES_MS
    pi_infrastructure_read_paths: tuple[str, ...] = ()
    shell_tools: Mapping[str, Mapping[str, str]] = {}
    states_prompt_timeout: bool = False  # only then does the limit apply to a host's own dialog

    def updated_by(self, layer: "Layer") -> "PolicySettings":
        """These settings, replaced one by one with those the layer states. Shell tools merge by name."""
        stated: dict[str, Any] = {name: layer.data[key] for name, key in _SETTING_KEYS.items() if key in layer.data}
        stated = {name: tuple(value) if isinstance(value, list) else value for name, value in stated.items()}
        tools = {name.lower(): tool for name, tool in stated.get("shell_tools", {}).items()}
        stated["shell_tools"] = {**self.shell_tools, **tools}
        stated["states_prompt_timeout"] = self.states_prompt_timeout or "prompt_timeout_ms" in stated
        return self._replace(**stated)


_SETTING_KEYS = {name: re.sub("_(.)", lambda part: part[1].upper(), name) for name in PolicySettings._fields[:-1]}


class Block(NamedTuple):
    """The rules of a document for everyone, or for one agent."""

    rules: list[Rule]
    effects: list[Rule]  # the surface of each is its effect
    knows_effects: bool  # whether its author wrote `extends` or `effects`

    def given(self, outcomes: Callable[[Rule], bool | None]) -> "Block":
        """Without the rules whose conditions keep them from matching."""

        def matching(rules: list[Rule]) -> list[Rule]:
            kept: list[Rule] = []
            for rule in rules:
                outcome = outcomes(rule) if rule.when else True
                if outcome is None and rule.action == "ask":  # a missing field is no way round a second approver
                    rule = rule._replace(
                        approvers=max(each.approvers for each in (rule, *kept) if each.surface == rule.surface)
                    )
                kept += filter(None, [rule.given(outcome)])
            return kept

        return Block(matching(self.rules), matching(self.effects), self.knows_effects)


class Layer(NamedTuple):
    """One policy document, checked: a preset, the user's file or a project's file."""

    data: Mapping[str, Any]
    origin: str
    file: str | None
    digest: str

    @classmethod
    def parse(cls, content: bytes, origin: str, file: str | None, name: str | None = None) -> "Layer":
        from permission_system.policy.schema import validate  # slow to import, and the presets do without it

        name = name or file or "the policy"
        data = validate(decode(content, name), name)
        layer = cls(data, origin, file, digest_of(content))
        for agent, block in layer.blocks():
            for rule in (*block.rules, *block.effects):
                if problem := _mistake(rule):
                    keys = ("effects", rule.surface) if rule.pattern == BY_EFFECT else rule[:2]
                    place = " > ".join(json.dumps(key) for key in (agent and "agents", agent, *keys) if key)
                    raise PolicyError(f"{name}: {place} {problem}.")
        return layer

    @property
    def extends(self) -> list[str] | None:
        names: str | list[str] | None = self.data.get("extends")
        return [names] if isinstance(names, str) else names

    def block(self, agent: str | None = None) -> Block:
        data = self.data if agent is None else self.data.get("agents", {}).get(agent, {})
        origin = self.origin if agent is None else _AGENT_ORIGINS.get(self.origin, self.origin)
        effects = [
            _rule(effect, BY_EFFECT, stated, origin, self.file)
            for effect, written in data.get("effects", {}).items()
            for stated in each_rule(written)
        ]
        rules = list(_rules(data.get("permission", {}), origin, self.file))
        return Block(rules, effects, "extends" in data or "effects" in data)

    def blocks(self) -> Iterator[tuple[str | None, Block]]:
        """The rules for everyone, then those of each agent."""
        return ((agent, self.block(agent)) for agent in [None, *self.data.get("agents", {})])


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _rules(permission: Mapping[str, Any], origin: str, file: str | None) -> Iterator[Rule]:
    for surface, value in permission.items():
        surface = surface.strip()
        for pattern, written in value.items() if holds_patterns(value) else [(None if surface == "*" else "*", value)]:
            for stated in each_rule(written):
                yield _rule(surface, pattern and pattern.strip(), stated, origin, file)


def each_rule(written: Any) -> list[Any]:
    """A list of rules may stand wherever one may."""
    return written if isinstance(written, list) else [written]


def _rule(surface: str, pattern: str | None, written: Any, origin: str, file: str | None) -> Rule:
    stated: Mapping[str, Any] = {"action": written} if isinstance(written, str) else written
    word = stated["action"]
    action, always = _KINDS_OF.get(word, word), stated.get("always", False)
    rule = Rule(surface, pattern, action, stated.get("reason"), origin, file, word == "defer", always, word == "secret")
    if (approvers := stated.get("approvers", 1)) > 1:
        rule = rule._replace(always=True, approvers=approvers)
    return rule._replace(when=stated["when"].strip()) if "when" in stated else rule


def _mistake(rule: Rule) -> str | None:
    if rule.when is not None and (problem := conditions.problem_with(rule.when)):
        return f"has the condition {json.dumps(rule.when[:80], ensure_ascii=False)}, which {problem}"
    if rule.approvers > 1 and (rule.action != "ask" or rule.deferred):
        return 'has "approvers", which only an ask takes. Remove it, or write "ask"'
    if rule.always and rule.action == "allow":
        return 'allows, and has "always", which only an ask takes. Remove it'
    if rule.deferred and not is_catch_all(rule.pattern) and rule.pattern != BY_EFFECT:
        return 'is "defer", which only "*" takes. Remove the rule, or write "allow", "ask" or "deny"'
    if rule.secret and rule.surface.lower() != "path":
        return 'is "secret", which only a pattern under "path" takes. Move it there, or write "deny"'
    return None


STARTER = Layer({"extends": "starter"}, "builtin", None, "starter")
"""What stands in for the user's file when there is none."""

# File times advance in ticks, so a file this young may change again and keep its stamp.
_TICK_NS = 30_000_000
_COARSE_TICK_NS = 2_000_000_000


class _Seen(NamedTuple):
    stamp: tuple[int, ...] | None
    content: bytes | None
    outcome: Layer | str  # the layer, or why there is none


class PolicyFile:
    """A policy file that is read again whenever it changes. Safe without a lock: what it has read is one value."""

    def __init__(self, path: str, origin: str, *, required: bool) -> None:
        self.path = path
        self.origin = origin
        self.required = required
        self._seen = _Seen(None, None, "")
        self._is_absent = False
        # Editors flag comments in a file named .json, so people rename it.
        is_usual = not required and path.endswith(".json")
        self._renamed = PolicyFile(f"{path}c", origin, required=False) if is_usual else None

    def current(self) -> Layer | None:
        """It is looked at on every call, so an edit applies from the next one. None if there is no such file."""
        layer, renamed = self._current(), self._renamed.current() if self._renamed else None
        if layer and renamed:
            raise PolicyError(f"{self.path}: {os.path.basename(self.path)}c is beside it. Keep only one of the two.")
        return layer or renamed

    def _current(self) -> Layer | None:
        if self._is_absent and not os.access(self.path, os.F_OK, follow_symlinks=False):
            return None
        if (status := self._status()) is None:
            return None
        stamp = (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)
        seen = self._seen
        if stamp != seen.stamp:
            if not stat.S_ISREG(status.st_mode):
                raise PolicyError(f"{self.path}: not a regular file. Put a policy file in its place.")
            tick = _TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
            settled = abs(time.time_ns() - status.st_ctime_ns) > tick
            content = read_bytes(self.path)
            outcome = seen.outcome if content == seen.content else self._parse(content)
            seen = self._seen = _Seen(stamp if settled else None, content, outcome)
        if isinstance(seen.outcome, str):
            raise PolicyError(seen.outcome)
        return seen.outcome

    def _status(self) -> os.stat_result | None:
        try:
            status = os.stat(self.path)
        except OSError as error:
            # A link to nothing is a broken file, not an absent one.
            gone = isinstance(error, FileNotFoundError | NotADirectoryError) and not os.path.islink(self.path)
            self._is_absent = gone and not self.required
            if self._is_absent:
                return None
            raise PolicyError(f"{self.path}: cannot be read: {error.strerror}.") from error
        self._is_absent = False
        return status

    def _parse(self, content: bytes) -> Layer | str:
        try:
            return Layer.parse(content, self.origin, self.path)
        except PolicyError as error:
            return str(error)


class ProjectPolicy:
    """A project's own file. A worktree shares its main checkout's trust, and its file when it has none."""

    def __init__(self, project: str, state_dir: str) -> None:
        self._project, self._state_dir = project, state_dir
        checkouts = dict.fromkeys([project, repository.main_checkout(project)])
        self._files = [PolicyFile(f"{each}/{PROJECT_FILE}", "project", required=False) for each in checkouts]
        self._folders = [os.path.dirname(file.path) for file in self._files]
        self._record = trust_record(state_dir, project)
        self._had_none = False

    def current(self) -> Layer | None:
        # Most projects have no folder for a policy, and then one look will do for both of the file's names.
        if self._had_none and not any(map(paths.exists, self._folders)):
            return None
        self._had_none = False
        for file in self._files:
            if layer := file.current():
                return layer
        self._had_none = True
        return None

    def is_trusted(self, layer: Layer) -> bool:
        if _holds_digest(self._record, layer):
            return True
        others = (each for each in repository.checkouts(self._project) if each != self._project)
        return any(_holds_digest(trust_record(self._state_dir, each), layer) for each in others)


def trust_record(state_dir: str, project: str) -> str:
    """The file that holds the digest of the project's policy as a person last trusted it."""
    return f"{state_dir}/trusted/{digest_of(os.fsencode(project))}"


def _holds_digest(record: str, layer: Layer) -> bool:
    try:
        with open(record, "rb", buffering=0) as file:
            return file.read() == layer.digest.encode()
    except OSError:
        return False
