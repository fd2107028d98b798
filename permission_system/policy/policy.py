"""`Policy`: where a call comes in to be judged."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from permission_system import config
from permission_system.policy import files, hosts, paths, tools
from permission_system.policy.accesses import CHANGE, EITHER, SHOW, WRITE, Access, File, Name
from permission_system.policy.additions import Additions
from permission_system.policy.conditions import Subject
from permission_system.policy.effects import EFFECTS, Effect
from permission_system.policy.effects.entries import PROGRAMS
from permission_system.policy.evaluation import Evaluator, LayerStack
from permission_system.policy.files import Layer, PolicyFile, PolicySettings
from permission_system.policy.paths import Environment
from permission_system.policy.presets import PRESETS, misspelling_of
from permission_system.policy.rules import Rules
from permission_system.policy.ruleset import DIRECTED, RuleSet
from permission_system.policy.shell.languages import sql_effect
from permission_system.policy.shell.lines import accesses_of
from permission_system.policy.shell.state import CallSite
from permission_system.policy.verdict import UNREADABLE, Finding, PolicyError, Unreadable, Verdict

if TYPE_CHECKING:
    from permission_hookspecs import ToolDescription
    from permission_system.plugin_manager.registry import Registry

_PROJECTS_KEPT = 256
_EFFECTS_OF: dict[str, Sequence[Effect]] = {"bash": EFFECTS, "edit": ("edit", "unknown"), "write": ("edit", "unknown")}
_LOOKUP_KEYS = {"bash": "command", "skill": "name", "mcp": "tool", "web_fetch": hosts.URL_KEY} | hosts.VALUE_KEYS


class _Project:
    """What a policy remembers of one project."""

    def __init__(self, folder: str, state_dir: str, *, layered: bool) -> None:
        self.folder = os.path.realpath(folder)
        self.policy = files.ProjectPolicy(self.folder, state_dir) if layered else None
        self.stack: LayerStack | None = None


class Policy:
    """Rules that say which tool calls are allowed, need approval or are denied. Safe to share between threads.

    Make one with `discover`, `load` or `from_dict`, and judge a call with `check`.
    """

    def __init__(
        self, base: PolicyFile | str, environment: Environment, *, layered: bool, additions: Additions | None = None
    ) -> None:
        self._base = base
        self._additions = additions or Additions()
        self._layer: Callable[[], Layer | None]
        if isinstance(base, str):
            layer = Layer.parse(base.encode(), "global", None)
            self._layer = lambda: layer
        else:
            self._layer = base.current
        self._environment = environment
        self._layered = layered
        self._project = lru_cache(_PROJECTS_KEPT)(partial(_Project, state_dir=environment.state_dir, layered=layered))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, environment: Mapping[str, str] = os.environ) -> "Policy":
        """Read a policy from one file, ignoring the user's and the project's. Edits to it apply from the next call."""
        file = PolicyFile(os.path.abspath(os.path.expanduser(path)), "global", required=True)
        return cls(file, _captured(environment), layered=False)._checked()

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Policy":
        """Make a policy from data in the form of a policy file, ignoring the user's file and the project's."""
        try:
            text = json.dumps(data, default=dict)
        except (TypeError, ValueError, RecursionError) as error:
            raise PolicyError(f"the policy: holds something that is not JSON: {error}.") from error
        if len(text) > files.MAX_BYTES:
            raise PolicyError("the policy: larger than the limit of 2 MiB. Merge rules with wildcards.")
        return cls(text, _captured(os.environ), layered=False)._checked()

    @classmethod
    def discover(cls, user_file: str | None = None, *, environment: Mapping[str, str] = os.environ) -> "Policy":
        """Find the policy that applies by default: the user's file, or the starter preset if there is none.

        A project's own file is added to it for calls in that project. `user_file` takes the place of the user's file.
        """
        path = os.path.abspath(user_file or config.policy_file())
        file = PolicyFile(path, "global", required=bool(user_file))
        policy = cls(file, _captured(environment), layered=True)
        return policy._checked() if user_file else policy

    @classmethod
    def from_snapshot(cls, data: Mapping[str, Any]) -> "Policy":
        """The policy that `snapshot` describes. This is how a subagent's process gets its parent's."""
        try:
            environment = Environment(**data["environment"])
            file = data.get("file") and PolicyFile(data["file"], "global", required=data["required"])
            additions = Additions.from_snapshot(data.get("additions"))
            policy = cls(file or data["text"], environment, layered=data["layered"], additions=additions)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise PolicyError(f"The parent's policy snapshot is malformed: {error!r}.") from error
        return policy._checked()

    def snapshot(self) -> dict[str, Any]:
        """JSON data from which `from_snapshot` makes the same policy in another process, whatever its environment."""
        environment = self._environment._asdict() | {"host_dirs": list(self._environment.host_dirs)}
        base = self._base
        source = {"text": base} if isinstance(base, str) else {"file": base.path, "required": base.required}
        return {"environment": environment, "layered": self._layered, "additions": self._additions.snapshot(), **source}

    def with_plugins(self, plugins: "Registry") -> "Policy":
        """The same policy, with the presets and effects of a system's plugins in place of the installed ones'."""
        passed_in = {hook for status in plugins.statuses() if status.source == "passed in" for hook in status.hooks}
        for point in (PROGRAMS, PRESETS):
            if point.hook in passed_in:
                point.all(plugins)  # a mistake in one is the caller's, so it raises at once
        return Policy(self._base, self._environment, layered=self._layered, additions=Additions(plugins))

    def settings(self, project: str, *, fresh: bool = True) -> PolicySettings:
        """What the policy states besides rules, such as `yoloMode`, as it applies in a project's folder.

        Without `fresh` the files are not looked at again, which suits a caller that has just had a call judged.
        """
        stack = None if fresh else self._project(project).stack
        return (stack or self.stack(project)).settings

    def revision(self, project: str) -> str:
        """A short text that changes whenever a policy file for this project, or the trust in one, changes."""
        return self.stack(project).revision

    def stack(self, project: str) -> LayerStack:
        """The policy files that apply in a project at this moment, read and merged."""
        known = self._project(project)
        base = self._layer() or files.STARTER
        local = known.policy.current() if known.policy else None
        trusted = bool(local and known.policy and known.policy.is_trusted(local))
        stack = known.stack
        if stack is None or stack.base is not base or stack.local is not local or stack.trusted != trusted:
            stack = known.stack = LayerStack(base, local, trusted, known.folder, self._environment, self._additions)
        return stack

    def check(
        self,
        tool: str,
        input: Mapping[str, Any],
        *,
        cwd: str | os.PathLike[str] = ".",
        project: str | None = None,
        agent: str | None = None,
        described: "ToolDescription | None" = None,
        tenant: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        own_tool: bool = False,
    ) -> Verdict:
        """Say whether a call of `tool` with these arguments is allowed, needs approval or is denied.

        Nothing is run, asked or logged. A call that is malformed or past a limit is denied, with the cause as its
        reason. Relative paths start from `cwd`, and `project` is by default the project that holds it. `agent` adds the
        rules for the agent of that name, and `described` is what plugins know of the tool.

        `tenant` and `metadata` are for the conditions of rules. `own_tool` says that the tool is the program's own, so
        it is not taken for a host's harmless one of the same name, such as Codex's `update_plan`.
        """
        stack, where = self._place(cwd, project)
        name = tool.lower() if isinstance(tool, str) else ""
        try:
            if not name or not isinstance(input, (dict, Mapping)):
                raise Unreadable("A call needs a tool name, and an object as its input")
            surface, value, accesses = tools.break_down(tool, input, stack.settings, where, own_tool)
            subject = Subject(input, agent or "", tenant or "", metadata or {}, described.facts if described else {})
            if surface == "bash" and name != surface:
                accesses += _under_own_name(name, stack.rulesets(agent), subject)
            if described is not None:
                accesses = _described(accesses, described, where)
                value = described.command or next(iter(described.writes or described.reads), value)
            return stack.verdict(name, surface, value, accesses, subject, where.seen)
        except Unreadable as error:
            cause = str(error)
        except RecursionError:
            cause = "It is nested deeper than the limit of 100"
        surface = tools.surface_of(name, stack.settings)
        command = input.get("command") if isinstance(input, Mapping) else None
        value = command if isinstance(command, str) else surface
        finding = Finding(surface, value, "deny", UNREADABLE, "builtin", None, cause)
        return Verdict("deny", surface, value, [finding], finding)

    def lookup(
        self,
        surface: str,
        value: str | None,
        *,
        cwd: str | os.PathLike[str],
        project: str | None = None,
        agent: str | None = None,
        tenant: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Verdict:
        """Like `check`, for a policy key and a value in place of a call: `bash` and a command, or `read` and a path."""
        stack, where = self._place(cwd, project)
        name = tools.surface_of(surface.lower(), stack.settings)
        if name in DIRECTED or name in DIRECTED.values():
            use = SHOW if name.endswith("_read") else WRITE if name.endswith("_write") else EITHER | SHOW
            outside = name.startswith("external_directory")
            path = paths.expand_home(value or ("/*" if outside else "*"), where.home)
            subject = Subject({"path": value}, agent or "", tenant or "", metadata or {}, {})
            return stack.verdict(name, name, value or name, [File(path, where.cwd, use)], subject, where.seen)
        if hosts.is_patch(surface) or name == "bash":
            surface = name
        key = _LOOKUP_KEYS.get(name, "path" if name in hosts.FILE_TOOLS else "value")
        input = {key: value or ""}
        return self.check(surface, input, cwd=cwd, project=project, agent=agent, tenant=tenant, metadata=metadata)

    def denies_outright(self, tool: str, *, project: str, agent: str | None = None) -> bool:
        """Whether every call of the tool would be denied, so that a host may hide it from the model."""
        stack = self.stack(project)
        name = tool.lower()
        surface = tools.surface_of(name, stack.settings)
        rulesets = [ruleset.most_lenient for ruleset in stack.rulesets(agent)]
        if surface == "mcp" and name != surface:
            target = [tools.hosted_mcp_target(tool)]
            return any(
                Evaluator(stack, each, name, name, {}, {}).evaluate(target)[0].action == "deny" for each in rulesets
            )
        own = self.check(tool, {}, cwd=project, project=project, agent=agent).effect
        surfaces = ("edit", "write") if hosts.is_patch(name) else (surface,)
        return any(
            all(_only_denies(Rules(ruleset.on(each, name)), ruleset, _EFFECTS_OF.get(each, [own])) for each in surfaces)
            for ruleset in rulesets
        )

    def _checked(self) -> "Policy":
        """Raise now for a mistake in the document. Any other preset may yet come from a system's plugins."""
        if layer := self._layer():
            for name in layer.extends or ():
                if meant := misspelling_of(name):
                    raise PolicyError(f'{layer.file or "the policy"}: "extends" is "{name}". Did you mean "{meant}"?')
        return self

    def _place(self, cwd: str | os.PathLike[str], project: str | None) -> tuple[LayerStack, CallSite]:
        folder = os.fspath(cwd)
        stack = self.stack(project or paths.find_project(folder))
        if folder != stack.project:
            folder = paths.resolve(folder if folder.startswith("/") else f"{os.getcwd()}/{folder}", stack.project)
        environment = self._environment
        return stack, CallSite(folder, stack.project, environment.home, environment, self._additions.program)


def _captured(variables: Mapping[str, str]) -> Environment:
    url = variables.get(config.LEDGER_VARIABLE, "")
    ledger = url.partition(":///")[2].partition("?")[0] if url.startswith("sqlite") else ""
    return Environment(
        os.path.expanduser("~"),
        str(config.config_dir()),
        str(config.state_dir()),
        str(config.forwarding_dir(variables)),
        ledger and os.path.abspath(ledger),
        hosts.MovedFolders(variables),
    )


def _only_denies(rules: Rules, ruleset: RuleSet, effects: Sequence[Effect]) -> bool:
    unmatched = [ruleset.decide(rules, -1, effect) for effect in effects]
    return all(rule.action == "deny" for rule in [*unmatched, *rules.rules[rules.catch_all + 1 :]])


def _under_own_name(name: str, rulesets: list[RuleSet], subject: Subject) -> list[Access]:
    """A rule on a shell tool's own name can tighten the `bash` rules, and never stands in for them."""
    applying = (each.for_call((name,), subject) if each.has_conditions else each for each in rulesets)
    rules = [ruleset.names(name, name).winner(-1) for ruleset in applying]
    return [Name(name, name)] if any(rule and rule.action != "allow" for rule in rules) else []


def _described(own: list[Access], described: "ToolDescription", where: CallSite) -> list[Access]:
    """The call's accesses, with what its describers know."""
    if described.sql is not None:
        effect = sql_effect(described.sql)
        own = [each._replace(effect=effect) if isinstance(each, Name) else each for each in own]
    uses = [(path, SHOW) for path in described.reads] + [(path, CHANGE) for path in described.writes]
    accesses = [*own, *(File(paths.expand_home(path, where.home), where.cwd, use) for path, use in uses)]
    return accesses + accesses_of(described.command, where) if described.command else accesses
