"""Secrets that stand apart from their name: in a section called "secrets", or in a column called "password"."""

import re
from collections.abc import Iterable, Iterator

from permission_system.events.secret_assignments import KeyName
from permission_system.events.secret_names import Secrecy, is_placeholder, looks_generated, looks_random, secrecy
from permission_system.events.secret_shapes import compiled
from permission_system.events.shell_words import Span

_LOOK_BACK = 300

_VALUE_BEFORE_NAME = r"""[-{]\s*+"?[vV]alue"?:\ *+["']?([^\s"',]++)["']?,?\s*+"?(?:[nN]ame|[kK]ey)"?:\ *+["']?\Z"""
# After the name: a mapping in braces, an INI or TOML section, or the lines of a YAML mapping.
_SECTION = r"""["']?\ ?[:=]\ ?\{([^{}]*+) | ]\r?\n((?:[^\[\n][^\n]*+\n?)++)
    | :\r?\n((?P<indent>\ ++)[^\n]*+(?:\n(?P=indent)[^\n]*+)*+)"""
_MEMBER = r"""(?<![\w.-])([\w.-]++)["']?\ ?[:=]\ *+["']?([^\s"',]++)"""
_KUBERNETES_DATA = r"\n(\ *+)(?:data|stringData):\r?\n((?:\1\ [^\n]*+\n?)++)"
_KUBERNETES_VALUE = r"(?m:^(\ ++)[\w.-]++:\ ++(?:[|>]-?\r?\n\ ++([^\n]++(?:\n\1\ [^\n]*+)*+)|([^\r\n]++)))"

# From the name to the first row, and the rows: an SQL INSERT, an assignment to several names, or CSV.
_ROWS = r"""[\w\s,"`]{0,300}+\)\s*+(?i:values)\s*+(?P<tuples>(?:\((?:'[^']*+'|[^()']|\(\))*+\)[\s,]*+)++)
    | [\w\ ,]{0,300}(?<=\ )=\ (?P<tuple>["'][^\n]*+) | (?:,\w++){0,30}+\r?\n(?P<lines>(?:[^,\n]*+,[^\n]*+\n?)++)"""
_CELL = r"""\s*+('[^']*+'|"[^"]*+"|(?:[^,()'"\r\n]|\(\))*+)\s*+(,?)"""


def grouped_secrets(text: str, names: Iterable[KeyName]) -> Iterator[Span]:
    read = 0
    for name in names:
        if name.start < read or secrecy(name.text) is not Secrecy.CERTAIN:
            continue
        if value := compiled(_VALUE_BEFORE_NAME).search(text, max(name.start - _LOOK_BACK, 0), name.start):
            yield from [value.span(1)] if looks_random(value[1]) else []
        elif name.text == "Secret" and text.endswith("kind: ", 0, name.start):
            read = found if (found := text.find("\nkind: ", name.end)) >= 0 else len(text)
            yield from _kubernetes_values(text, name.end, read)
        elif name.text.endswith(("s", "S")) and (section := compiled(_SECTION).match(text, name.end)):
            read = section.end()
            members = compiled(_MEMBER).finditer(text, *section.span(section.lastindex or 0))
            yield from (each.span(2) for each in members if looks_generated(each[2]) and secrecy(f"{each[1]}_token"))
        elif (column := _column(text, name)) and (rows := compiled(_ROWS).match(text, name.end)):
            read = rows.end()
            yield from _cells(text, rows, column - 1)


def _kubernetes_values(text: str, start: int, end: int) -> Iterator[Span]:
    for data in compiled(_KUBERNETES_DATA).finditer(text, start, end):
        for value in compiled(_KUBERNETES_VALUE).finditer(text, *data.span(2)):
            if not is_placeholder(value[value.lastindex or 0].strip("\"'")):
                yield value.span(value.lastindex or 0)


def _column(text: str, name: KeyName) -> int:
    """Its place in a list of names, from 1. It is 0 if the name is in no such list."""
    if "," not in text[max(name.start - 3, 0) : name.end + 2]:
        return 0
    before = text[max(name.start - _LOOK_BACK, 0) : name.start]
    return 1 + before[max(before.rfind("("), before.rfind("\n")) + 1 :].count(",")


def _cells(text: str, rows: re.Match[str], column: int) -> Iterator[Span]:
    kind = rows.lastgroup or ""
    row_pattern = r"\(((?:'[^']*+'|[^()']|\(\))*+)\)" if kind == "tuples" else r"([^\n]++)"
    for row in compiled(row_pattern).finditer(text, *rows.span(kind)):
        at, end = row.span(1)
        for index in range(column + 1):
            cell = compiled(_CELL).match(text, at, end)
            if not cell or (index < column and not cell[2]):
                break
            at = cell.end()
        else:
            is_literal = cell and (kind == "lines" or cell[1].startswith(("'", '"')))
            if cell and is_literal and looks_random(cell[1].strip("\"'")):
                yield cell.span(1)
