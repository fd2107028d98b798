"""Secrets under a name that says "secret": in source code, configuration, headers, URLs and tables.

Every pattern is anchored at a name or a value, and is bounded or consumes what it reads, so the time is linear.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from permission_system.events.masking.names import (
    Secrecy,
    compiled,
    is_placeholder,
    is_secret,
    looks_generated,
    looks_random,
    secrecy,
)
from permission_system.text import Span, lazy_pattern

_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_REST_OF_NAME = lazy_pattern(r"[A-Za-z0-9_.-]*+")
_SECRET_PARAMETERS = ("key", "sig", "signature", "auth")
_LOOK_BACK = 120
_GROUP_LOOK_BACK = 300
_LONGEST_ORDINARY = 1000  # a longer value is hidden, or each name inside it would have it read again

_QUOTE = r"""\\{0,3}["'`]"""
_TYPE = r"""(?:\??:\ *+[&A-Za-z][\w.<>\[\]|&'?\ ]{0,40}?|\ +(?:string|String|As\ String)|\[\d*+]
    |\ \{\ get;[\w;\ ]{1,30}+})"""
# What comes between a name and its value. The group's name says how.
_LINK = rf"""
    (?P<pair>(?:{_QUOTE})?(?:</\w++>)?,?\s{{0,80}}+(?:(?:{_QUOTE})?(?:type|description)\b[^\n,]{{0,120}}+,?\s{{0,80}}+)?
        (?:<(?:value|string)>
          |(?:{_QUOTE})?(?:Parameter|android:)?[vV]alue(?:{_QUOTE})?\ *+[:=]\ *+
          |\{{[^{{}}]{{0,200}}?\bdefault\ *+=\ *+
          |(?:\w++=[\w.]++,\s*+){{1,4}}default=
          |\)\.(?:fill|type|send_?[kK]eys)\((?={_QUOTE})))
  | (?P<element>"?(?:\ [^<>\n]{{0,120}}+)?>\s{{0,80}}+(?:<!\[CDATA\[)?(?=[^<>]{{1,4000}}+(?:</|>\s*+</)))
  | (?P<typed>{_TYPE}\ *+=(?![=>])\ *+(?=[a-z]?["'`]|[\w.:]{{1,40}}\())
  | (?:{_QUOTE})?\]?(?:
        (?P<equals>[\ \t]*+(?:=>|:=|\?=|\|\|=|<-|=(?![=~]))[\ \t]*+)
      | (?P<colon>(?:\*\*)?[\ \t]*+:(?![:=]|//)(?:-(?=[^}}\n]{{1,200}}}})|\*\*(?=\ )|\ &\w++(?=\ ))?[\ \t]*+)
      | (?P<operand>\)?\ *+(?:[=!]==?|\|\||\?\?|\bor\b)\ *+(?={_QUOTE}))
      | (?P<argument>(?:(?<=["'`]),|[({{])\s{{0,80}}+(?:default=)?(?=[a-z]?{_QUOTE}))
      | (?P<space>(?<![\]"'`])(?:[\ \t]|\\\r?\n)++(?:is:?\ ++)?|\r?\n\ *+-\ ++))"""
_QUOTED = r'''(?:[rbfuRLN@$]{1,2}|!!?\w++\ )?+(?P<whole>
      """(?P<a>(?:[^"]|"(?!""))*+)""" | \'{3}(?P<b>(?:[^']|'(?!''))*+)\'{3}
    | \\{1,3}"(?P<c>(?:[^"\\\n]|\\++[^"\\\n])*+)\\++"
    | "(?P<d>(?:[^"\\\n]|\\.)*+)"? | '(?P<e>(?:[^'\\\n]|\\.|'')*+)'? | `(?P<f>[^`]*+)`)'''
_SCHEME = r"(?i:bearer|basic|token|digest|negotiate|ntlm|api-?key|key|bot|oauth|ssws|aws4-hmac-sha256)\ ++"
# An unquoted value ends where another setting begins, or a command does.
_NEXT = r"""\$\(|`|&&|\|\||[;&,][A-Za-z_][\w.\ -]{0,30}=[^=\s]|\\[rn](?:\w{1,60}[=:]|["']|$)"""
_WORD = rf"""(?:\{{[\w.]++}}|(?!{_NEXT}|\\"|[,)}}\]]++(?:[\s"';:]|$))[^\s"';&|<>])++"""
_WHOLE_RUN = rf"""(?:(?!{_NEXT}|[;,]\s)\S){{1,500}}?(?={_NEXT}|["'][,;)\]}}\s]|["']?[;,]?[\ \t]*+(?:\ \#|[\r\n]|$))"""
_REST_OF_LINE = r"(?:(?!\$\(|[\ \t]++(?:\#|//|&&|\|\|?\ |[\r\n]|$)|;\s|[;,][\r\n]|[;,]$)[^\r\n])++"
_COOKIES = r"""[\w.-]++=[^\s;"'`\\]*+(?:;\ ?[\w.-]++=[^\s;"'`\\]*+)*+"""
_PARAMETERS = r"""(?:\w++=(?:"[^"\n]*+"|[^\s,"']++),?\ ?){2,}+"""
_ITEMS = r"""[\[(]\s*+((?:(?:"[^"\n]*+"|'[^'\n]*+')[\s,]*+)++)[\])]"""
# What may stand before a literal value: a constructor, the brace of JSX, or a line break.
_OPENING = r"""(?:new\ )?[\w.:\[\]]{1,40}\(\s*+(?:default=)?
    | \{(?="[^"\n]{1,200}+"}) | \\?\r?\n\s*+(?=["'][^"'])"""
_HEREDOC = r"""<<[-~]?["']?(?P<end>[A-Z]{1,20}+)["']?\r?\n\ *+((?:(?!\n\ *+(?P=end)\b)[^<])++)"""
_LINE_START = r"""(?:^|\n|\\n)[\ \t]*+(?:[-+>\#]\ *+|export\ ++)?["']?\Z"""

# How an unquoted value begins if it is code: a keyword, a type, a call, an attribute, a structure or a sum.
_CODE = r"""(?:
      (?:await|new|not|lambda|function|async|yield|typeof|return|if|None|null|nil|undefined)(?![\w@-])
    | (?:str|string|String|bytes|int|bool|boolean|number|any|Any|unknown|object|dict|list|Text|SecretStr)(?![\w@-])
    | [&*!$@]?[A-Za-z_]++(?:(?:\??\.|::|->)[A-Za-z_]\w{0,60}+){0,9}+!?
        (?: \((?:[^\n]{0,300}?\)(?![\w@\#$%^&*!])|\s|$|["']) | \[[^\n]{0,100}?](?!\w) | \[\w*+(?:,\ |\n)
          | <[A-Z][\w,\ .<\[\]]{0,60}> )
    | [a-z]\w{0,60}+(?:\.\w{1,60}+){1,9}+\(
    | (?:self|this|cls|args|config|settings|process|os|env|req|request|var|local|data|opts|options|ctx)\.[A-Za-z_]
    | [$&*@:]?[a-z_]++(?:(?:\??\.|->|::)[A-Za-z_]++){1,9}+(?![\w@!\#$%-])
    | [\[({](?:[\s"'\])}]|\w++[\s,:]|$) | ![A-Za-z]++\  | \$?\{\{ | <% | \.[*+] | [&*][a-z_-]++(?:\s|$)
    | \w++\ (?:[-+*/%|?]|or|and|if|\|\||\?\?)\ )"""
_IDENTIFIER = r"[$&*@]?[A-Za-z_]+"
_PROSE = r"(?i:\b(?:the|an?|to|of|for|is|are|was|in|if|or|not|be|must|with|from|that|your|when|used|and)\b)"
_SETS_BY_SPACE = r"""(?i:\b(?:env|arg|setenv|setx|define|with|encrypted|fastcgi_param|(?:login|user)\ \S++)\s++\Z)"""
_SETS_BY_CALL = r"""(?i:define|set\w*+|put|add\w*+|env|environ\.get|fill|type)\(\s*+["']\#?\Z"""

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
_REST_OF_CELL = r"[`*]{0,2}+\ *+(?=\|)"
_TABLE_BODY = r"[^\n]{0,300}+\n\ *+\|[-:|\ ]++\r?\n((?:\ *+\|[^\n]*+\n?)++)"
_TABLE_CELL = r"\|\ *+`?([^\s|`]++)`?\ *+(?=\|)"


class KeyName(NamedTuple):
    """A name that may say "secret", and its place in the text."""

    text: str
    start: int
    end: int


def secret_names(text: str, hints: Iterable[Span]) -> Iterator[KeyName]:
    """The names around these places that may say "secret"."""
    end = 0
    for start, _ in hints:
        if start >= end and (rest := _REST_OF_NAME.match(text, start)):
            before = text[max(start - _LOOK_BACK, 0) : start]
            start, end = start - len(before) + len(before.rstrip(_NAME_CHARACTERS)), rest.end()
            start += text[start - 1 : start + 1] in ("\\n", "\\t")
            if secrecy(name := text[start:end]):
                yield KeyName(name, start, end)


def assigned_secrets(text: str, names: Iterable[KeyName]) -> Iterator[Span]:
    read = 0
    for name in names:
        if name.start >= read and (link := compiled(_LINK).match(text, name.end)):
            before = text[max(name.start - _LOOK_BACK, 0) : name.start]
            if span := _NamedValue(text, name.text, before, link.lastgroup or "", link[0]).secret(link.end()):
                read = span[1]
                yield span


class _NamedValue(NamedTuple):
    """What follows one name. `secret` gives the place of its value, unless that is code, prose or a placeholder."""

    text: str
    name: str
    before: str  # the text that leads up to the name
    kind: str  # a group of `_LINK`
    link: str

    def secret(self, at: int) -> Span | None:
        if self.link == ":" and self.before.endswith("://"):
            return None  # a user's name; the URL's shape says where its password ends
        if self.kind == "element" or (self.kind == "pair" and self.link.endswith(">")):
            found = self._match(r"(?:[^<\]]|](?!]>)){0,4000}(?<!\s)", at)
            is_tag = self.kind == "pair" or self._follows(r"""(?:<(?:\w++:)?|(?:name|key)=["'])\Z""")
            return found.span() if found and is_tag and is_secret(self.name, found[0]) else None
        if quoted := self._match(_QUOTED, at):
            value = _inside_quotes(quoted)
            return quoted.span("whole") if self._is_secret_literal(value) and not self._closes_a_string(value) else None
        if self.kind == "space":
            found = self._match(_WORD, at)
            return found.span() if found and self._is_secret_after_space(found[0], found.end()) else None
        return self._enclosed(at) or (self._unquoted(at) if self.kind != "typed" else None)

    def _is_secret_literal(self, value: str) -> bool:
        if not is_secret(self.name, value) and not self._is_query_parameter():
            return False
        if self.kind == "operand":
            return looks_random(value)
        if self.kind == "argument":
            if self.name.startswith("--"):
                return not value.startswith("--")
            is_setter = self.name.rpartition(".")[2].startswith(("set", "with", "password")) and "(" in self.link
            if not (is_setter or self._follows(_SETS_BY_CALL)):
                return looks_random(value) if self.before[-2:-1] == "(" else looks_generated(value)
            return not secrecy(value) or looks_random(value)
        if self.kind == "space":
            is_statement = self.name.isupper() or self.name.startswith("-") or self._follows(_SETS_BY_SPACE)
            return is_statement or (looks_random(value) and not self._follows(r"\w\ \Z")) or looks_generated(value)
        return not self._is_sentence(value)

    def _closes_a_string(self, value: str) -> bool:
        """As the quote does in `input("Password: ")` and in `"token=" + token`."""
        is_closed_name = self.link.lstrip("\\")[:1] in "\"'`"
        return not is_closed_name and bool(re.match(r"[)\s]|,\ |\.format|\+\w++\+|[;,]?$", value))

    def _is_secret_after_space(self, value: str, end: int) -> bool:
        if not is_secret(self.name, value) or value.startswith(("-", "=")):
            return False
        if "\n" in self.link and "\\" not in self.link:  # the next item of a YAML list
            return self.name.startswith("--")
        is_last = bool(self._match(r"[\ \t;]*+(?:[\r\n]|$)", end))
        if self._follows(_SETS_BY_SPACE) and (self.name.isupper() or self._follows(r"login\ \S++\s++\Z")):
            return True
        if secrecy(self.name) is not Secrecy.CERTAIN or self._match(_CODE, end - len(value)):
            return False
        is_setting = self.name.startswith("--") or " is" in self.link or (is_last and self._follows(_LINE_START))
        return looks_random(value) if is_setting else looks_generated(value) and "/" not in value

    def _enclosed(self, at: int) -> Span | None:
        """A value in brackets, in a constructor, in a YAML block, or on the next line."""
        if items := self._match(_ITEMS, at):
            is_value = is_secret(self.name, items[1]) and any(map(looks_random, items[1].split()))
            return items.span(1) if is_value else None
        if inner := self._match(rf"(?:{_OPENING}){_QUOTED}", at):
            value = _inside_quotes(inner)
            is_lookup = secrecy(value) and not looks_generated(value)
            is_key = self._match(r"\ *+:", inner.end())
            is_value = is_secret(self.name, value) and looks_random(value) and not (is_lookup or is_key)
            return inner.span("whole") if is_value else None
        if heredoc := self._match(_HEREDOC, at):
            return heredoc.span(2) if is_secret(self.name, heredoc[2]) else None
        if self.kind not in ("colon", "pair"):
            return None
        indent = len(self.before.rpartition("\n")[2])
        if block := self._match(rf"[|>][-+]?\ *+\r?\n\ *+([^\n]++(?:\n++\ {{{indent + 1}}}[^\n]*+)*+)", at):
            return block.span(1) if is_secret(self.name, "".join(block[1].split())) else None
        lines = self._match(r"\r?\n\ *+(?:-\ )?([^\s:()]++(?:\r?\n\ *+-\ [^\s:]++)*+)(?=[\r\n]|$)", at)
        first = lines[1].split()[0] if lines else ""
        return lines.span(1) if lines and is_secret(self.name, first) and looks_generated(first) else None

    def _unquoted(self, at: int) -> Span | None:
        lowered = self.name.lower()
        if scheme := self._match(_SCHEME, at) if "auth" in lowered else None:
            found = self._match(f"{_PARAMETERS}|{_WORD}", scheme.end())
            return found.span() if found and not is_placeholder(found[0]) and found[0] != "${{" else None
        if "cookie" in lowered and (found := self._match(_COOKIES, at)):
            return None if found[0].partition("=")[2].startswith(("$", "{")) else found.span()
        if self._is_query_parameter():
            found = self._match(r"""[^\s"'`&\#<>\\]++""", at)
            return found.span() if found and not is_placeholder(found[0]) else None
        starts_line = self._follows(_LINE_START)
        if self._match(_CODE, at) and not (self.link == "=" and self.name.isupper() and starts_line):
            return None
        found = self._match(self._extent(starts_line), at)
        if found and len(found[0]) > _LONGEST_ORDINARY:
            return found.span()
        if not found or not is_secret(self.name, found[0]):
            return None
        return None if self._is_ordinary(found[0], found.end(), starts_line) else found.span()

    def _extent(self, starts_line: bool) -> str:
        """The pattern of an unquoted value in this place."""
        if self.link == "=" and self._follows(r";\ ?\Z") and not self.name.isupper():  # a connection string
            return rf"""\{{[^}}\n]{{1,200}}+}}|[^;"'\n$`]{{1,200}}+(?=;)|{_WHOLE_RUN}|{_WORD}"""
        is_spaced = self.link[-1] in " \t" and (self.kind != "equals" or self.link[0] in " \t")
        in_string = self.before.endswith(("'", '"'))
        if is_spaced and (starts_line or self.kind == "pair") and not in_string:
            return _REST_OF_LINE if "\n" in self.link or self.kind != "pair" else _WORD
        return f"{_WHOLE_RUN}|{_WORD}" if (starts_line or in_string) and self.link[0] not in "\"'\\" else _WORD

    def _is_ordinary(self, value: str, end: int, starts_line: bool) -> bool:
        """Whether an unquoted value is a variable, a small number or prose."""
        if self._is_sentence(value) or (value.isdigit() and len(value) < 4):
            return True
        if self.kind == "colon" and (self.name.lower() == "pass" or self.before.endswith("/")):
            return not looks_generated(value)
        if self.kind == "colon" and self.link == ":" and "-" not in self.name:
            return not (looks_random(value) and (starts_line or looks_generated(value)))
        if not compiled(_IDENTIFIER).fullmatch(value) or looks_random(value):
            return False
        if self.link == "=" and self.name.isupper():
            return False
        if self.kind == "colon" and not starts_line and "-" not in self.name:
            return True
        is_argument = bool(self._match(r"[,)}]|;\s*+(?:\n|$)|\ }", end)) and not self._follows(r";\ ?\Z")
        is_word = value.isalpha() and value.islower()
        is_variable = value == self.name.rpartition(".")[2] or (bool(secrecy(value)) and not is_word)
        is_statement = self.link == " = " and ("pass" not in self.name.lower() or "_" in value)
        return is_argument or is_variable or (is_statement and self._follows(r"(?:\ \ |\t|\w\ )\Z"))

    def _is_sentence(self, value: str) -> bool:
        words = value.split(maxsplit=40)[:40]
        if len(words) <= 2 or self.kind != "colon" or self.link[0] != ":":
            return False
        return any(map(compiled(_PROSE).fullmatch, words)) and not any(map(looks_generated, words))

    def _is_query_parameter(self) -> bool:
        is_named = secrecy(self.name) is Secrecy.CERTAIN or self.name.lower().endswith(_SECRET_PARAMETERS)
        return is_named and self.link == "=" and self.before.endswith(("?", "&", "&amp;"))

    def _match(self, pattern: str, at: int) -> re.Match[str] | None:
        return compiled(pattern).match(self.text, at)

    def _follows(self, pattern: str) -> bool:
        return bool(compiled(pattern).search(self.before))


def _inside_quotes(quoted: re.Match[str]) -> str:
    return next(filter(None, quoted.group(*"abcdef")), "")


def grouped_secrets(text: str, names: Iterable[KeyName]) -> Iterator[Span]:
    """Secrets that stand apart from their name: in a section called "secrets", or a column called "password"."""
    read = 0
    for name in names:
        if name.start < read or secrecy(name.text) is not Secrecy.CERTAIN:
            continue
        if value := compiled(_VALUE_BEFORE_NAME).search(text, max(name.start - _GROUP_LOOK_BACK, 0), name.start):
            yield from [value.span(1)] if looks_random(value[1]) else []
        elif name.text == "Secret" and text.endswith("kind: ", 0, name.start):
            read = found if (found := text.find("\nkind: ", name.end)) >= 0 else len(text)
            yield from _kubernetes_values(text, name.end, read)
        elif name.text.endswith(("s", "S")) and (section := compiled(_SECTION).match(text, name.end)):
            read = section.end()
            members = compiled(_MEMBER).finditer(text, *section.span(section.lastindex or 0))
            yield from (each.span(2) for each in members if looks_generated(each[2]) and secrecy(f"{each[1]}_token"))
        elif table := _markdown_secrets(text, name):
            read = table[-1][1]
            yield from table
        elif (column := _column(text, name)) and (rows := compiled(_ROWS).match(text, name.end)):
            read = rows.end()
            yield from _cells(text, rows, column - 1)


def _kubernetes_values(text: str, start: int, end: int) -> Iterator[Span]:
    for data in compiled(_KUBERNETES_DATA).finditer(text, start, end):
        for value in compiled(_KUBERNETES_VALUE).finditer(text, *data.span(2)):
            if not is_placeholder(value[value.lastindex or 0].strip("\"'")):
                yield value.span(value.lastindex or 0)


def _markdown_secrets(text: str, name: KeyName) -> list[Span]:
    """For a name that fills a cell of a Markdown table: the column below it if it is a heading, else the next cell."""
    if not (rest := compiled(_REST_OF_CELL).match(text, name.end)):
        return []
    before = text[max(name.start - _GROUP_LOOK_BACK, 0) : name.start].rpartition("\n")[2]
    if not before.lstrip().startswith("|"):
        return []
    if body := compiled(_TABLE_BODY).match(text, rest.end()):
        in_column = compiled(rf"(?m:^\ *+(?:\|[^|\n]*+){{{before.count('|') - 1}}}){_TABLE_CELL}")
        cells = list(in_column.finditer(text, *body.span(1)))
    else:
        cells = list(filter(None, [compiled(_TABLE_CELL).match(text, rest.end())]))
    return [cell.span(1) for cell in cells if looks_random(cell[1])]


def _column(text: str, name: KeyName) -> int:
    """Its place in a list of names, from 1. It is 0 if the name is in no such list."""
    if "," not in text[max(name.start - 3, 0) : name.end + 2]:
        return 0
    before = text[max(name.start - _GROUP_LOOK_BACK, 0) : name.start]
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
