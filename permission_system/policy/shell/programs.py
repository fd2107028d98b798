"""Finds the plain ways in which a short Python, JavaScript, Ruby, Perl or PHP program loses work.

This proves nothing about the rest: a program that is not caught here still has the effect `run`.
"""

import re
import shlex
from collections.abc import Iterator

# The patterns are compiled on first use, since few calls hold a program.
_HINT = r"rm|Rm|remove|Remove|system|exec|spawn|[pP]open|subprocess|output|passthru|`|%x|qx"
_STRING_OR_COMMENT = (
    r"(?s)'''.*?(?:'''|\Z)|\"\"\".*?(?:\"\"\"|\Z)|'(?:[^'\\\n]|\\.)*+'?|\"(?:[^\"\\\n]|\\.)*+\"?|`[^`]*+`"
    r"|(?:%x|\bqx)[({][^(){}]*+[)}]|(?<!\S)(?:#|//)[^\n]*+"
)
_MARKED = r"\0(\d+)\0"
_REMOVES_A_TREE = (
    r"\b(?:rmtree|remove_tree|rm_rf?|remove_(?:dir|entry(?:_secure)?)|rimraf(?:\.sync|Sync)?"
    r"|(?:rm|rmdir|remove)(?:Sync)?(?=\([^;\n]{0,200}recursive))(?:\s*+\(|[ ](?=\0))\s*+([^,;)\n]{0,200})"
)
_RUNS_A_COMMAND = (
    r"\b(?:system|[pP]open|exec(?:File)?(?:Sync)?|spawn(?:Sync)?|check_(?:call|output)|get(?:status)?output|passthru"
    r"|shell_exec|(?:subprocess\.|sp\.|(?<!\.))(?:run|call))[\s(\[]++((?:[frb]?\0\d+\0[\s,\[]*+)++)(\+)?"
)
_MAKES_SCRATCH = r"mkdtemp|mktmpdir|TemporaryDirectory|tempdir|tmpdir\("
_MOST_COMMANDS = 50
_LONGEST_COMMAND = 2000


def commands_in(code: str, interpreter: str) -> list[str]:
    """The shell commands that the code plainly runs, with `rm -r` for each tree that it removes."""
    if not re.search(_HINT, code):
        return []
    strings: list[str] = []

    def mark(found: re.Match[str]) -> str:
        strings.append(found[0])
        return "" if found[0][0] in "#/" else f"\0{len(strings) - 1}\0"

    bare = re.sub(_STRING_OR_COMMENT, mark, code.replace("\0", ""))
    texts = [_unquoted(each) for each in strings]
    commands = [*_removals(bare, texts), *_commands(bare, texts)]
    if interpreter in ("ruby", "perl", "php"):
        commands += [text for each, text in zip(strings, texts, strict=True) if each[0] in "`%q"]
    return [each[:_LONGEST_COMMAND] for each in dict.fromkeys(commands)][:_MOST_COMMANDS]


def _unquoted(string: str) -> str:
    if string[0] in "%q":
        return string[3:-1]
    quotes = 3 if string[:3] in ("'''", '"""') else 1
    return re.sub(r"\\(['\"\\])", r"\1", string[quotes:-quotes])


def _removals(bare: str, texts: list[str]) -> Iterator[str]:
    paths = dict(re.findall(rf"\b(\w++) ?= ?(?:(?:pathlib\.)?Path\()?{_MARKED}\)?(?=;|\n)", bare))
    makes_scratch = re.search(_MAKES_SCRATCH, bare)
    for target in map(str.strip, re.findall(_REMOVES_A_TREE, bare)):
        literal = re.fullmatch(_MARKED, target)
        if number := literal[1] if literal else paths.get(target):
            yield shlex.join(["rm", "-r", "--", texts[int(number)]])
        elif not makes_scratch:
            yield 'rm -r "$tree"'


def _commands(bare: str, texts: list[str]) -> Iterator[str]:
    for arguments, is_continued in re.findall(_RUNS_A_COMMAND, bare):
        words = [texts[int(number)] for number in re.findall(_MARKED, arguments)]
        line = words[0] if len(words) == 1 else shlex.join(words)
        yield line + (' "$more"' if is_continued else "")
