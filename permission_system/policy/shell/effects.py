"""A command's effect where it stands in a line: by its entry, its words, its files, its folder and what it runs.

A mild effect needs proof, in bash and in zsh alike. Most of what is here looks for what would spoil that proof.
"""

import re
from collections.abc import Callable, Container, Sequence
from functools import cache
from itertools import pairwise

from permission_system.policy import paths, repository
from permission_system.policy.accesses import CHANGE, COMPUTED, EXPANDED, GUESS, WRITE, Command, File
from permission_system.policy.effects import MILD, Effect, worst
from permission_system.policy.effects.commands import effect_of
from permission_system.policy.effects.entries import BUILT_IN, usage_of
from permission_system.policy.repository import is_disposable, is_editable
from permission_system.policy.shell import table
from permission_system.policy.shell.expansion import Arg, is_computed, is_unknown, pattern_of
from permission_system.policy.shell.state import ShellState
from permission_system.policy.shell.syntax import Expansion, Word
from permission_system.policy.shell.usage import Invocation, program_of
from permission_system.text import lazy_pattern

_VARIABLE = lazy_pattern(r"\$\{?([A-Za-z_]\w*+)(?!:?\+)")
_NAME = lazy_pattern(r"[A-Za-z_]\w*+")
_ASSIGNED = lazy_pattern(r"([A-Za-z_]\w*+)(?:\[[^]]{0,200}])?\s*+(?:(?:::?|[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)")
# Trimming, replacing, a default, the length or the case: nothing in these is taken as a name or as arithmetic.
_PLAIN_PARAMETER = lazy_pattern(
    r"\$\{(?:#\w+|\w+(?:\[(?:[@*]|\d+)])?(?:(?::?[-+?]|[#%/^,]).*|:\d+(?::\d+)?)?)}", re.DOTALL
)
_ZSH_MODIFIER = lazy_pattern(r"\$(\w+)(?:\[|:[A-Za-z&])")
_NUMBER = lazy_pattern(r"-?\d+|\$[?#$!]|\$\(\(.*|\$\{#\w+}|\$\(wc -[lcwm] <[^;|&]*\)", re.DOTALL)
_EXTENDED_GLOBS = ("?(", "*(", "+(", "@(", "!(")  # zsh reads the brackets of `*(D)` as qualifiers
_EVALUATING = frozenset(["test", "[", "[[", "printf"])  # even their literal words may be evaluated
_ARITHMETIC_TESTS = frozenset(["-eq", "-ne", "-lt", "-le", "-gt", "-ge"])
_NUMERIC_CONVERSION = lazy_pattern(r"%[-+ #0-9.']*+[^sbqc%]")


def settle_effect(state: ShellState, command: Command, call: Invocation, inner: Sequence[Command]) -> None:
    """Give a command its effect, once its words have been read. `inner` holds the commands that it runs."""
    words, traits = command.words, call.usage.traits
    is_certain = _has_known_words(state, call, command) if command.expands or call.usage.name in _EVALUATING else True
    is_filled_in = state.context.placeholder is not None and _holds_placeholder(call, state.context.placeholder)
    if state.observed.effects or is_filled_in or not is_certain:
        effect = effect_of(call, words, state.observed.effects, is_certain=is_certain and not is_filled_in)
    else:
        effect = call.effect = call.effect or effect_of(call, words, (), is_certain=True)
    if "deletes" in traits and (effect == "destroy" or (state.context.supplied and call.usage.name == "rm")):
        effect = _of_deleting(state, call) if is_certain else "destroy"
    if "embedded" in traits and effect == "read" and _creates_database(state, call):
        effect = "unknown"
    if "prints" in traits and command.needs_rule:
        effect = "unknown"
    if inner and ("runner" in traits or "remote" in traits):
        effect = _of_runner(state, effect, call, inner)
    if effect != "destroy" and words[0] not in BUILT_IN:
        effect = _by_path_of_program(state, effect, call, words[0])
    if effect in MILD or effect == "check":
        effect = _by_files_and_folder(state, effect, call)
    command.effect = effect
    if "standalone" not in traits:
        state.environment_readers.append(command)
    if not command.needs_rule and state.context.needs_rules and effect != "read":
        state.has_proof = False  # it may change what the commands that do need a rule will do
    if state.context.supplied or (effect not in MILD and _depends_on_the_line(state, call, command)):
        command.line = state.line


def is_in_family(state: ShellState, program: str, runner: Invocation) -> bool:
    return usage_of(program, state.where.find_added).program.family == runner.usage.program.family


def spoils_proof(part: Expansion, word: Word, assigned: dict[str, Sequence[str]]) -> bool:
    """Whether an expansion may show a secret, run code that the line does not show, or match hidden files in zsh."""
    source, computes = part.source, _is_arithmetic(part)
    if part.script and not computes:  # its commands are read in turn
        return False
    names = (_NAME if computes else _VARIABLE).findall(source)
    shows_a_secret = part.script is None and any(map(is_secret_variable, names))
    if shows_a_secret or source.startswith(_EXTENDED_GLOBS):
        return True
    if not computes:
        return False
    # Arithmetic runs any `a[$(code)]` in the text that it is given, which may come from a file.
    values = (value for name in names for value in assigned.get(name, ()))
    return source.startswith("${!") or bool(word.scripts) or not all(map(_NUMBER.fullmatch, values))


def is_secret_variable(name: str) -> bool:
    return _is_secret_name()(name)


@cache
def _is_secret_name() -> Callable[[str], bool]:
    from permission_system.events.masking import is_secret_name  # slow to import, and most lines name no variable

    return is_secret_name


def assigned_by(part: Expansion) -> list[str]:
    """The variables that arithmetic, or `${NAME:=VALUE}`, may set."""
    return _ASSIGNED.findall(part.source) if _is_arithmetic(part) else []


def differs_in_zsh(line: str, assigned: Container[str]) -> bool:
    """zsh reads `$file:r` and `$file[1,4]` as a part of the value."""
    names = _ZSH_MODIFIER.findall(line)
    return bool(names) and any(name in assigned or name in ("HOME", "PWD") for name in names)


def _is_arithmetic(part: Expansion) -> bool:
    is_odd_parameter = part.source.startswith("${") and not _PLAIN_PARAMETER.fullmatch(part.source)
    return is_odd_parameter or part.source.startswith(("$((", "((", "$["))


def _has_known_words(state: ShellState, call: Invocation, command: Command) -> bool:
    """Whether no word can turn out to be an option, a script or a file that the command's effect does not allow for."""
    usage, words = call.usage, command.words
    expanded = _own_expansions(call, words) if command.expands and not usage.takes_any_words else ()
    if expanded and any(_may_mislead(state, call, word) for word in expanded):
        return False
    if usage.name in ("test", "[", "[["):
        return all(_is_plain_test(words[0], before, word) for before, word in pairwise(words))
    if usage.name == "printf":
        return not call.operands or _is_plain_format(call.operands[0], call.operands[1:])
    return not expanded or all(_is_known(word, call) for word in expanded)


def _own_expansions(call: Invocation, words: Sequence[str]) -> list[Arg]:
    """Not those of the commands that it runs. Words go by identity: equal ones may differ in what is known of them."""
    passed_on = set(map(id, call.rest))
    for given in call.options:
        if given.option and "command" in given.option.roles:
            passed_on.update(map(id, given.values))
    return [word for word in words if type(word) is Arg and id(word) not in passed_on]


def _may_mislead(state: ShellState, call: Invocation, word: Arg) -> bool:
    """Whether the names that a glob, `find` or `xargs` fills in may be taken for anything but files to work on."""
    if not (word.searches or word.pattern):
        return False
    is_file = any(word is each for each in call.operands) and any(word is each.path for each in state.observed.files)
    last_is_written = call.usage.roles[-1] == "output" and not call.subcommands  # as in `uniq IN OUT`
    if word.searches and (last_is_written or not is_file):
        return True
    for folder in state.folders if word.pattern else ():
        matches, _ = state.files.globber.matches(word.pattern or "", folder.real)
        is_like_an_option = any(each.startswith("-") for each in matches)
        if is_like_an_option or (matches and not is_file) or (len(matches) > 1 and last_is_written):
            return True
    return False


def _is_known(word: Arg, call: Invocation) -> bool:
    traits = call.usage.traits
    if word.searches:  # only `find` puts a folder ahead of each name, so that none looks like an option
        return word.endswith("/.") or "inert" in traits or "here" in traits
    if not word.unknown:
        return not word.splits  # zsh would keep it as one word
    if word.startswith("<(") or _NUMBER.fullmatch(word) or ("free" in traits and "=" in word):
        return True
    texts = (it.values for it in call.options if it.option and it.option.roles == ["text"] and not it.option.by_value)
    return not word.splits and any(word is value for values in texts for value in values)


def _is_plain_test(program: str, before: str, word: str) -> bool:
    """`-v`, `-t` and the comparisons of `[[` evaluate their operands, and unknown text may be one of those."""
    is_text = type(word) is Arg and word.unknown and not _NUMBER.fullmatch(word)
    may_be_operator = is_text and ((type(word) is Arg and word.splits and program != "[[") or is_unknown(before))
    is_odd_name = before in ("-v", "-t", "-R") and (is_unknown(word) or not word.replace("_", "").isalnum())
    compared = word if before in _ARITHMETIC_TESTS else before if word in _ARITHMETIC_TESTS else "0"
    compares_text = program == "[[" and not _NUMBER.fullmatch(compared)
    return not (may_be_operator or is_odd_name or compares_text)


def _is_plain_format(format: str, arguments: Sequence[str]) -> bool:
    """zsh evaluates what a numeric conversion is given, and `%n` sets a variable."""
    conversions = _NUMERIC_CONVERSION.findall(format.replace("%%", ""))
    if is_unknown(format) or any(each.endswith("n") for each in conversions):
        return False
    return not conversions or all(_NUMBER.fullmatch(word) or re.fullmatch(r"[\w .-]*", word) for word in arguments)


def _holds_placeholder(call: Invocation, mark: str) -> bool:
    if not mark or call.usage.takes_any_words:
        return False
    values = (value for given in call.options for value in given.values)
    return any(mark in word and not is_unknown(word) for word in [*call.operands, *values])


def _creates_database(state: ShellState, call: Invocation) -> bool:
    """Opening a database that is not there leaves an empty file."""
    if not call.operands or call.operands[0] in ("", ":memory:") or call.has("-readonly"):
        return False
    return not all(paths.exists(paths.resolve(call.operands[0], folder.real)) for folder in state.folders)


def _of_deleting(state: ShellState, call: Invocation) -> Effect:
    """Deleting is only an edit if all that it removes is known, and nobody would miss it."""
    found = [search for word in call.operands if type(word) is Arg for search in word.searches]
    if searches := found or state.observed.searches:
        removes_more = bool(found) and len(call.operands) != 1
        loses_nothing = all(each.is_build_output or _is_disposable(state, each.root) for each in searches)
        is_harmless = loses_nothing and not removes_more
    else:
        removed = [file for file in state.observed.files if file.use & CHANGE == CHANGE]
        is_harmless = bool(removed) and all(_is_expendable(state, file, call) for file in removed)
    if not is_harmless:
        return "destroy"
    return "edit" if all(given.option for given in call.options) else "unknown"


def _is_expendable(state: ShellState, file: File, call: Invocation) -> bool:
    if file.use & COMPUTED:
        return False
    real = paths.resolve(file.path, file.base, state.where.seen)
    is_named_to_rm = call.usage.name == "rm" and not file.use & EXPANDED
    is_one_file = is_named_to_rm and paths.exists(real) and not paths.is_folder(real)
    return (is_one_file and paths.is_within(real, state.where.project)) or _is_disposable(state, real)


def _is_disposable(state: ShellState, path: str) -> bool:
    return is_disposable(path, state.where.project, state.where.home)


def _of_runner(state: ShellState, own: Effect, call: Invocation, inner: Sequence[Command]) -> Effect:
    """A runner, such as `uv run`, takes on the effect of what it runs, if that is sure to be the listed program."""
    effect, traits = worst(each.effect for each in inner), call.usage.traits
    if effect == "destroy":
        return effect
    if "remote" in traits:
        return "unknown" if own in MILD else own
    name = inner[0].words[0]
    if call.usage.name in ("python", "pypy"):  # a module in the current folder comes before an installed one
        module = name.partition(".")[0]
        is_local = any(paths.exists(f"{each.real}/{module}{end}") for each in state.folders for end in ("", ".py"))
        if not is_in_family(state, name, call) or (is_local and effect in (*MILD, "check")):
            effect = "run"
    elif "packages" in traits and not is_in_family(state, name, call):
        return "unknown"
    elif "packages" in traits and effect in ("read", "query"):
        is_installed = all(paths.exists(f"{each.real}/node_modules/.bin/{name}") for each in state.folders)
        effect = effect if is_installed else "check"  # it would first fetch a package of that name, and run it
    elif effect == "unknown" and name.endswith(".py") and "interpreter" in traits:
        effect = "run"
    return worst([own, effect])


def _by_path_of_program(state: ShellState, effect: Effect, call: Invocation, first: str) -> Effect:
    """A program that is written with a folder, or in another case, may not be the one that the catalogue lists."""
    if is_unknown(first) or pattern_of(first):
        return "unknown"
    folder, slash, name = first.rpartition("/")
    is_listed = name == program_of(name) and call.usage.name != "*"
    if not slash or folder in table.SYSTEM_FOLDERS:
        return effect if is_listed or effect not in MILD else "unknown"
    if is_listed and re.fullmatch(table.TOOL_FOLDERS.get(call.usage.program.family, ""), folder):
        return effect if effect not in MILD or _is_project_file(state, folder) else "run"
    if not _is_project_file(state, first):
        return "unknown" if effect in (*MILD, "check", "run") else effect
    if "vendored" in call.usage.traits or effect in ("install", "publish"):
        return "check" if effect in MILD else effect
    return "run"


def _is_project_file(state: ShellState, path: str) -> bool:
    for folder in state.folders:
        folded = paths.fold(path, folder.real)
        if not (paths.is_within(folded, state.where.project) or _is_disposable(state, folded)):
            return False
    return True


def _by_files_and_folder(state: ShellState, effect: Effect, call: Invocation) -> Effect:
    """A mild effect holds only for files that are known, and an edit or a check only in the project."""
    usage, is_mild = call.usage, effect != "check"
    is_git = call.subcommands and usage.program.name == "git"
    for folder in state.folders:
        if is_mild and not folder.known and not usage.takes_any_words:
            return "unknown"
        if is_git and folder.real not in state.own_repositories:
            if not repository.is_own_repository(folder.real, state.where.project):
                return "unknown"  # another repository's settings can make git run anything
            state.own_repositories.add(folder.real)
    for file in state.observed.files:
        if (is_mild and file.use & COMPUTED) or (effect in ("edit", "check") and _writes_beyond(state, file, effect)):
            return "unknown"
    only_uses_named_files = effect == "edit" and "standalone" in usage.traits and not call.subcommands
    if effect in ("read", "query") or only_uses_named_files or _is_project_file(state, "any file"):
        return effect
    return "unknown" if is_mild else "run"


def _writes_beyond(state: ShellState, file: File, effect: Effect) -> bool:
    """Whether the file is written, and that is more than an edit."""
    is_written = file.use & CHANGE == CHANGE or (effect == "edit" and file.use & WRITE and not file.use & GUESS)
    if not is_written:
        return False
    found = file.path.searches if type(file.path) is Arg else ()
    if not all(each.is_build_output for each in found):  # it may be any file, also one that makes code run later
        return True
    where = state.where
    return not is_editable(paths.resolve(file.path, file.base, where.seen), where.project, where.home)


def _depends_on_the_line(state: ShellState, call: Invocation, command: Command) -> bool:
    """Whether its own words leave out some of what it will do, so that a grant must be for the whole line."""
    if command.expands and any(map(is_computed, command.words)):
        return True
    takes_code = "interpreter" in call.usage.traits or "sql" in call.usage.traits
    if takes_code and (state.context.input is not None or (call.operands in ([], ["-"]) and not call.rest)):
        return True
    return command.effect == "destroy" and [each.real for each in state.folders] != [state.where.cwd]
