"""Finds rules that do not do what their author meant."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from permission_system.policy import hosts, paths
from permission_system.policy.additions import Additions
from permission_system.policy.effects.entries import BUILT_IN
from permission_system.policy.files import Layer
from permission_system.policy.rules import Rule, split_pattern
from permission_system.policy.ruleset import DIRECTED, PATH_SURFACES, RuleSet
from permission_system.policy.shell.matching import normalise
from permission_system.policy.shell.usage import invocation_of, program_of
from permission_system.policy.wildcards import Index, Wildcard, is_catch_all, is_wild
from permission_system.text import lazy_pattern

_MATCHED_SURFACES = {"bash", "mcp", "skill", "web_fetch", *hosts.VALUE_KEYS, *PATH_SURFACES}
_KEYWORDS = {"for", "while", "until", "if", "case", "select", "function", "{", "("}
_CHAINED = lazy_pattern(r" (?:&&|\|\||&) |(?<!\\);\s")
_REDIRECTED = lazy_pattern(r"(?:^| )\d?(?:>>?|<)")
_FOREIGN_GLOB = lazy_pattern(r"\{[^}]*,[^}]*}|\[[^]]+]")
_HOME_SECRET = lazy_pattern(r"\.(?:ssh|aws|gnupg|kube|netrc)\b|id_(?:rsa|ecdsa|ed25519)")
_WITH_ARGUMENT = lazy_pattern(r"[(={\[]|:[^:]*[\s:]")  # as in `db:query(DROP *)` or `db:query DROP *`
_ANY_TEXT = "\0" * 16
_OTHER_WAYS = {"read": ("grep", "path_read"), "edit": ("write", "path_write"), "write": ("edit", "path_write")}


class LintProblem(NamedTuple):
    """A rule that does not do what was meant. The message reads on from the rule."""

    rule: Rule
    agent: str | None
    message: str


def lint(layers: Sequence[Layer], project: str) -> list[LintProblem]:
    """Each block is judged alone: a later layer or an agent's block overrides on purpose."""
    home = os.path.expanduser("~")
    additions = Additions()
    problems = []
    for layer in layers:
        for agent, (rules, _, _) in layer.blocks():
            ruleset = RuleSet(layers, agent, project, home, additions)
            found = [(rule, message) for rule in rules if (message := _mistake(rule, ruleset, project, home))]
            found += [*_unknown_surfaces(rules), *_shadowed(rules, project, home)]
            found += _left_open(rules, ruleset, project, home)
            problems += [LintProblem(rule, agent, message) for rule, message in found]
    ruleset = RuleSet(layers, None, project, home, additions)
    if ruleset.fallback.action == "allow" and not ruleset.fallback.when and ruleset.commands.catch_all < 0:
        message = 'allows every command that no `bash` rule names. If you mean that, add "*": "allow" under `bash`'
        problems.append(LintProblem(ruleset.fallback, None, message))
    return problems


def _mistake(rule: Rule, ruleset: RuleSet, project: str, home: str) -> str | None:
    surface, pattern = rule.surface.lower(), rule.pattern
    if surface == "*" and pattern is not None:
        return 'never matches: the fallback takes one action, as in "*": "ask"'
    if pattern is None or is_catch_all(pattern):
        return _lifts_secrets(rule, ruleset)
    if not pattern:
        return "never matches: the pattern is empty"
    if surface == "bash":
        return _command_mistake(rule, normalise(pattern, home), ruleset)
    surface = hosts.surfaces().get(surface, surface)
    if surface in PATH_SURFACES:
        return _path_mistake(rule, pattern, project, home)
    if surface == "bash":
        return "never matches: this tool takes one action. Put patterns under `bash`"
    if surface == "mcp" and _WITH_ARGUMENT.search(pattern):
        return 'never matches: an `mcp` pattern names a server and a tool. To judge an argument, give the rule a "when"'
    if surface not in _MATCHED_SURFACES and not is_wild(surface) and rule.action == "allow":
        return 'never matches: only an ask or deny pattern sees the arguments of this tool. To allow some, use "when"'
    return None


def _lifts_secrets(catch_all: Rule, ruleset: RuleSet) -> str | None:
    rules = ruleset.on("path", "path_read")
    if catch_all.action != "ask" or catch_all not in rules:
        return None
    is_after_presets = any(rule.secret and rule.origin != catch_all.origin for rule in rules[: rules.index(catch_all)])
    message = "overrides the preset's rules on secret files, as the last match wins. Remove it"
    return message if is_after_presets else None


def _command_mistake(rule: Rule, text: str, ruleset: RuleSet) -> str | None:
    words = text.split() or [""]
    unquoted = re.sub(r"""'[^']*'|"[^"]*\"""", "", rule.pattern or "")
    if _CHAINED.search(unquoted):
        return "never matches a chain: each command is judged alone. Write one rule for each"
    if _REDIRECTED.search(unquoted):
        return "never matches a redirect, which is judged as a write. Put the file under `write` or `path`"
    if words[0] in _KEYWORDS:
        return f"never matches: the commands inside `{words[0]}` are judged, not the word itself"
    if text.endswith(":*") and "run" not in words:  # a script's name may well hold a colon
        return f'is Claude Code\'s notation. Write "{text[:-2]} *"'
    if rule.action == "allow":
        return _allow_mistake(words, unquoted, ruleset)
    call = invocation_of(words, ruleset.commands.find_added)
    takes_more = rule.action == "deny" and not is_wild(text) and not call.operands and not call.rest
    if takes_more and f"{text} *" not in ruleset.commands.texts.values():
        return f'denies only this exact command, with nothing after it. Write "{rule.pattern} *"'
    return None


def _allow_mistake(words: list[str], unquoted: str, ruleset: RuleSet) -> str | None:
    if " | " in unquoted:
        return "never matches a pipeline: each stage is allowed on its own. Write one rule for each"
    if re.match(r"\w+=", words[0]):
        return "never matches: an allow rule sees a command without its leading assignments"
    program = program_of(words[0].rstrip("*"))
    call = invocation_of([program, *words[1:]], ruleset.commands.find_added)
    traits, rest = call.usage.traits, [*call.operands, *call.rest]
    if "wrapper" in traits and call.rest and call.rest[0] != "*":
        return f'has no effect: `{program}` is judged by what it runs. Write "{" ".join(call.rest)}"'
    is_open = words[-1].endswith("*") and all(map(is_catch_all, rest)) and not call.has("--version", "-V")
    if is_open and "interpreter" in traits and (ruleset.commands.winner(-1) or ruleset.fallback).action != "allow":
        return f"hands over `{call.usage.name}`, which runs any code it is given. Name the script or the task"
    is_strange = call.usage.name == "*" and program.isalnum() and not shutil.which(program)
    if is_strange and (close := get_close_matches(program, BUILT_IN, 1, 0.9)):
        return f"names no program on this machine. Did you mean `{close[0]}`?"
    return None


def _path_mistake(rule: Rule, pattern: str, project: str, home: str) -> str | None:
    start, _ = split_pattern(pattern, home)
    if _FOREIGN_GLOB.search(pattern):
        return "matches its braces or brackets literally: only * and ? are wildcards"
    if pattern.startswith("$") and not pattern.startswith(paths.HOME_SPELLINGS):
        return "never matches: only ~ and $HOME are expanded"
    if start is not None and not start.startswith(("/", "..")) and rule.surface.lower().startswith("external_"):
        return "never matches: a relative pattern lies inside the project. Start it with /, ~ or .."
    if rule.action == "allow":
        return None
    if _HOME_SECRET.match(pattern):
        return f'matches only at the top of the project. For any folder, write "*/{pattern}"'
    if start and not is_wild(pattern) and (pattern.endswith("/") or os.path.isdir(paths.fold(start, project))):
        return f'covers the folder but nothing in it. Write "{pattern.rstrip("/")}/*"'
    return None


def _unknown_surfaces(rules: Sequence[Rule]) -> Iterator[tuple[Rule, str]]:
    surfaces = {*_MATCHED_SURFACES, *hosts.surfaces(), *hosts.surfaces().values()}
    for surface, rule in {rule.surface.lower(): rule for rule in rules}.items():
        whole = rule._replace(pattern=None)
        if surface in surfaces or is_wild(surface):
            continue
        swapped = [known for known in _MATCHED_SURFACES if sorted(known) == sorted(surface)]
        alike = [known for known in _MATCHED_SURFACES - hosts.VALUE_KEYS.keys() if len(surface) - len(known) < 3]
        if close := swapped or get_close_matches(surface, alike, 1, 0.8):
            yield whole, f'is no known surface. Did you mean "{close[0]}"?'
        elif surface.partition(" ")[0] in BUILT_IN:
            yield whole, f'names a tool, not the shell command. For that, write "{surface} *" under `bash`'


def _left_open(rules: Sequence[Rule], ruleset: RuleSet, project: str, home: str) -> Iterator[tuple[Rule, str]]:
    """For each file tool, the first deny whose files another tool may use unasked."""
    for tool, (other, surface) in _OTHER_WAYS.items():
        for rule in rules:
            if rule.surface.lower() != tool or rule.action != "deny" or is_catch_all(rule.pattern):
                continue
            sample = paths.fold(re.sub(r"[*?]", "x", _comparable(rule.pattern or "", tool, project, home)), project)
            own, general = ruleset.files(other, other), ruleset.directed[surface]
            objection = general.winner(general.last(sample, sample))
            is_allowed = (own.winner(own.last(sample, sample)) or ruleset.fallback).action == "allow"
            if is_allowed and (objection is None or objection.action == "allow"):
                yield rule, f"does not stop the `{other}` tool. To stop every tool, put such rules under `{surface}`"
                break


def _shadowed(rules: Sequence[Rule], project: str, home: str) -> Iterator[tuple[Rule, str]]:
    """A rule never decides if a later one matches all that it does."""
    for surface in dict.fromkeys(rule.surface.lower() for rule in rules if rule.surface != "*"):
        names = (surface, DIRECTED.get(surface, surface))
        covering = {
            each for each in {rule.surface for rule in rules} - {"*"} if any(map(Wildcard(each.lower()).matches, names))
        }
        rivals = [rule for rule in rules if rule.surface in covering and rule.pattern]
        separator = "/" if surface in PATH_SURFACES else " "
        texts = [_comparable(rule.pattern or "", surface, project, home) for rule in rivals]
        wildcards = [Wildcard(text, separator) for text in texts]
        index = Index((at, each) for at, each in enumerate(wildcards) if not rivals[at].when)
        for at, (rule, text) in enumerate(zip(rivals, texts, strict=True)):
            samples = [text.replace("*", _ANY_TEXT), text.replace("*", ""), text.removesuffix(f"{separator}*")]
            later = index.last(samples[0].replace("?", "\1"), at)
            if rule.surface.lower() == surface and later > at and all(map(wildcards[later].matches, samples)):
                winner = rivals[later]
                if rule.secret and winner.action == "allow" and is_catch_all(winner.pattern):
                    continue
                fix = "Remove it" if winner.action == rule.action else "Move it after that one"
                yield rule, f'never decides: the later "{winner.pattern}": "{winner.action}" matches all it does. {fix}'


def _comparable(pattern: str, surface: str, project: str, home: str) -> str:
    if surface == "bash":
        return normalise(pattern, home)
    if surface not in PATH_SURFACES:
        return pattern.lower()
    start, rest = split_pattern(re.sub(r"\*+", "*", pattern), home)
    return rest if start is None else os.path.join(paths.fold(start, project), rest).removesuffix("/")
