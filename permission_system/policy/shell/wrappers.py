"""Commands that run other commands: wrappers, runners and shells."""

import shlex
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from permission_system.policy import paths
from permission_system.policy.accesses import Search
from permission_system.policy.shell.expansion import Arg, found_by, is_computed, is_unknown, pattern_of, piece_of
from permission_system.policy.shell.state import Exits, ShellState
from permission_system.policy.shell.traversals import FIND_OPERATORS, Root, Traversal
from permission_system.policy.shell.usage import GivenOption, Invocation, parse
from permission_system.policy.verdict import Span
from permission_system.text import lazy_pattern

SETTING = lazy_pattern(r"[^=/\s]+=")
_VERSIONED_PACKAGE = lazy_pattern(r"(@?[\w./-]++)(?:@[\w.^~-]++|==[\w.]++|\[[\w,-]++])++")
_SCRIPT_FILE = (".py", ".js", ".mjs", ".ts", ".sh", ".rb")
_ROOT_ROLES = ("read", "named", "mentioned", "maybe", "output")
_PLAIN_WORDS = lazy_pattern(r"[\w =./:,+-]*")
_LISTS = (":::", "::::")
_STEPS_PER_SEARCH = 10


class WrapperReader(ShellState):
    """Finds the command or the code that a command such as `sudo`, `xargs` or `sh -c` runs, and has that read."""

    @abstractmethod
    def run_command(self, words: Sequence[str], span: Span, assignments: Sequence[str] = ()) -> Exits:
        """Read one simple command."""

    def run_inner(
        self,
        words: Sequence[str],
        span: Span,
        *,
        needs_rules: bool = True,
        local: bool = True,
        placeholder: str | None = None,
        as_code: bool = False,
    ) -> Exits:
        outer, context = self.nest(), self.context
        context.needs_rules &= needs_rules
        context.local &= local
        context.placeholder = placeholder or outer.placeholder
        self.budget.descend()
        if as_code and any(map(is_computed, words)):
            self.add_unknown_code("The code that it runs is computed", span)
        outcome = self.run_code(" ".join(words), span) if as_code else self.run_command(words, span)
        self.budget.depth -= 1
        self.context = outer
        return outcome

    def run_quoted(self, code: str, span: Span, *, needs_rules: bool = True) -> None:
        """Shell code that is one argument, run by a shell of its own."""
        kept = self.folders, self.assigned, self.functions
        self.assigned, self.functions = dict(self.assigned), {}
        self.run_inner([code], span, needs_rules=needs_rules, as_code=True)
        self.folders, self.assigned, self.functions = kept

    def run_wrapped(self, call: Invocation, span: Span) -> Exits | None:
        """Returns where the shell is left, if the command runs in the same one."""
        traits, words = call.usage.traits, list(call.rest)
        if call.usage.name == "command" and call.has("-v"):
            return None
        assigned = self.assigned
        self.assigned = assigned if "inline" in traits else dict(assigned)
        settings = 0
        while "assigns" in traits and not call.has("-S") and settings < len(words) and SETTING.match(words[settings]):
            self.apply_setting(words[settings], span)
            settings += 1
        outcome = self._run_rest(call, words[settings:], span)
        if "inline" in traits:
            return outcome
        self.assigned = assigned
        return None

    def _run_rest(self, call: Invocation, words: list[str], span: Span) -> Exits | None:
        name, traits = call.usage.name, call.usage.traits
        needs_rules, local = not traits & {"runner", "remote"}, "remote" not in traits
        if name == "env" and call.has("-S") and words:  # its value is split into more arguments, by rules of its own
            self.has_proof = self.has_proof and _PLAIN_WORDS.fullmatch(words[0]) is not None
            self.run_quoted(piece_of(words[0], f"env {words[0]} {shlex.join(words[1:])}"), span)
        elif not words or words[0] in _LISTS:
            if "interactive" in traits and not call.has("-c") and (words or self.context.input is not None):
                self._run_input(span, words[1:])
        elif name == "flock" and words[0] in ("-c", "--command"):
            self.run_quoted(words[-1], span)
        elif call.usage.roles[-1] == "commandline":
            mark = "{}" if name == "parallel" else None
            return self.run_inner(words, span, needs_rules=needs_rules, local=local, placeholder=mark, as_code=True)
        elif name.endswith("xargs"):
            self._run_with_input(call, words, span)
        else:
            # An option that the catalogue lacks may have taken the first word as its value.
            if words[1:] and call.ambiguous and call.ambiguous[-1][0] == len(call.subcommands + call.operands):
                self.budget.descend()
                self.run_wrapped(parse(replace(call.usage, traits=traits | {"runner"}), words), span)
                self.budget.depth -= 1
            if not needs_rules:
                words[0] = self._unpackaged(words[0], span) if local else words[0]
            return self.run_inner(words, span, needs_rules=needs_rules, local=local)
        return None

    def _unpackaged(self, word: str, span: Span) -> str:
        """What a runner is given may be a script, or a package with its version."""
        if word.endswith(_SCRIPT_FILE):
            self.name_file("maybe", word, span)
        package = None if is_computed(word) else _VERSIONED_PACKAGE.fullmatch(word)
        return package[1] if package else word

    def _run_with_input(self, call: Invocation, words: list[str], span: Span) -> None:
        """`xargs` adds words that are unknown, unless an `echo` feeds it."""
        given = next((each for each in call.options if each.spelling in ("-I", "-J", "-i", "--replace")), None)
        mark = given.values[0] if given and given.values else "{}"
        fed = [word for text in self.input_texts() for word in text.split()]
        outer, listing = self.nest(), self.context.listing
        is_listed = listing and listing.folders == self.folders and not call.has("-a", "-d")
        searches = listing.searches if listing and is_listed else ()
        if not call.has("-0"):
            searches = [search._replace(splits_names=self.folders[0].real) for search in searches]
        items = [Arg(word, None if at else mark) for at, word in enumerate(fed)] or [found_by(searches, "{}", mark)]
        self.context.input, self.context.listing, self.context.supplied = None, None, True
        words = self._filled(words, mark, items) if given else words + items
        self.run_inner(words, span, placeholder=mark if given else None)
        self.context = outer

    def run_for_each_file(self, given: GivenOption, call: Invocation, traversal: Traversal | None, span: Span) -> None:
        """`find -exec` and `fd -x`. A file that is found is somewhere below a root."""
        words = list(given.values[:-1] if given.values[-1] in (";", "+") else given.values)
        if words and not given.spelling.startswith(("-exec", "-ok")) and not any("{" in word for word in words):
            words.append("{}")
        roots = roots_of(call)
        searches = (traversal and self.searches_from(roots, traversal)) or ()
        found = [found_by(searches, f"{root}/.", None if at else "{}") for at, root in enumerate(roots)]
        outer, folders = self.nest(), self.folders
        self.context.supplied = True
        if given.spelling.endswith("dir"):
            self.folders = tuple(folder._replace(known=False) for folder in folders)
        if words:
            self.run_inner(self._filled(words, "{}", found), span, placeholder="{}")
        self.context, self.folders = outer, folders

    def searches_from(self, roots: Sequence[str], traversal: Traversal) -> list[Search] | None:
        """None if it cannot be known where they start."""
        found: list[Search] = []
        for folder, root in product(self.folders, roots):
            if type(root) is Arg and root.searches:  # any folder that an earlier search finds
                found += [traversal.below(Root(root, each.root, folder.real)) for each in root.searches]
            elif is_unknown(root) or not (folder.known or root.startswith("/")):
                return None
            else:
                pattern = pattern_of(root)
                for each in self.files.globber.matches(pattern, folder.real)[0] if pattern else [root]:
                    found.append(
                        traversal.below(Root(each, paths.resolve(each, folder.real, self.where.seen), folder.real))
                    )
        self.budget.spend(len(found) * _STEPS_PER_SEARCH)
        return found

    def _filled(self, words: list[str], mark: str, items: Sequence[str]) -> list[str]:
        self.budget.spend(characters=words.count(mark) * sum(map(len, items)))
        return [each for word in words for each in (items if word == mark else [word])]

    def run_shell(self, call: Invocation, span: Span) -> None:
        operands = call.operands[1:] if call.operands[:1] == ["-"] else call.operands
        first = operands[0] if operands else ""
        if call.has("-c") and operands:
            kept = self.assigned
            self.assigned = {name: values for name, values in kept.items() if name.isidentifier()}
            self.assigned |= positional(operands[1:], first=0)
            self.run_quoted(first, span)
            self.assigned = kept
        elif first.startswith("<(") and is_unknown(first):
            self.run_quoted(piece_of(first, f"{first[1:]} | sh"), span, needs_rules=False)
        elif not operands or call.has("-s") or paths.is_stream(paths.fold(first, "/x")) or first.startswith("/proc/"):
            if self.context.input is not None or (operands and not call.has("-s")):
                self._run_input(span)
        elif not is_computed(first) and not pattern_of(first):
            # A rule that stops `./deploy.sh` stops `bash deploy.sh`.
            self.add_command([first if "/" in first else f"./{first}", *operands[1:]], False, span).effect = "run"

    def _run_input(self, span: Span, listed: Sequence[str] = ()) -> None:
        self.add_unknown_code("A shell runs whatever it is fed", span)
        codes = [*self.input_texts(), *listed]
        outer = self.nest()
        self.context.input = None
        for code in codes:
            self.run_quoted(code, span)
        self.context = outer


def positional(arguments: Sequence[str], *, first: int) -> dict[str, Sequence[str]]:
    """`$1` and the like, for a script or a function."""
    numbered: dict[str, Sequence[str]] = {str(at): [word] for at, word in enumerate(arguments, first)}
    rest = arguments[1 - first :]
    every = Arg(" ".join(rest), None, True, any(map(is_unknown, rest)))
    return numbered | {"@": [every], "*": [every]} if rest else numbered


def roots_of(call: Invocation) -> list[str]:
    """The folders that a search starts from."""
    return [word for role, word in call.with_roles() if role in _ROOT_ROLES and word not in FIND_OPERATORS] or ["."]
