"""Reads the code inside arguments: sed, awk, jq and yq scripts, SQL, and short programs."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from permission_system.policy.effects import Effect
from permission_system.policy.shell.expansion import is_unknown
from permission_system.text import lazy_pattern

Actions = Iterator[tuple[str, str]]
"""What a script does, as roles of the catalogue with their texts. What is not understood in full is `unknown`."""

_SED_ROLES = {"e": "program", "w": "output", "W": "output", "r": "read", "R": "read"}
_BRACKETS = r"\[\^?+]?+(?:\[:\w*+:]|\[\..\.]|\[=.=]|[^]\n])*+]"


@cache
def _sed_command(*, knows_brackets: bool) -> re.Pattern[str]:
    """Whether a delimiter inside `[...]` ends a regular expression differs between versions of sed."""

    def through(delimiter: str, brackets: bool = knows_brackets) -> str:
        one = rf"{_BRACKETS}|[^\\\n[]" if brackets else r"[^\\\n]"
        return rf"(?:(?!{delimiter})(?:\\.|{one}))*+{delimiter}"

    return re.compile(
        rf"""[;{{}}\s]*+(?:[\d$,~+!\ \t]|/{through("/")}[IM]*+|\\(?P<mark>[^\\\n]){through("(?P=mark)")}[IM]*+)*+(?:
            s(?P<slash>[^\\\n]){through("(?P=slash)")}{through("(?P=slash)", False)}
            (?P<flags>[\dgpiImMe\ \t]*+)(?:w(?P<saved>[^\n]*+))?
          | y(?P<bar>[^\\\n]){through("(?P=bar)", False)}{through("(?P=bar)", False)}
          | (?P<letter>[ewWrR])(?P<argument>[^\n]*+)
          | [aic](?:\\.|[^\\\n])*+\\?
          | [:btT][ \t]*+[^;\s]*+
          | \#[^\n]*+
          | [{{}}=dDFgGhHlnNpPqQxz] | \Z
          | (?P<rest>.++)
        )""",
        re.VERBOSE | re.DOTALL,
    )


def sed_actions(script: str) -> Actions:
    for knows_brackets in (True, False) if "[" in script else (False,):
        commands = list(_sed_command(knows_brackets=knows_brackets).finditer(script))
        if any(found["rest"] for found in commands):
            if not knows_brackets and "[" in script:  # a sed that reads it this way refuses it
                return
            yield "unknown", script
        for found in commands:
            if found["letter"]:
                yield _SED_ROLES[found["letter"]], found["argument"].strip()
            if found["saved"]:
                yield "output", found["saved"].strip()
            if "e" in (found["flags"] or ""):
                yield "program", ""


_AWK_TOKEN = lazy_pattern(
    r'[ \t]++|\\\n|\#[^\n]*+|("(?:\\.|[^\\"\n])*+"|[A-Za-z_]\w*+|[\d.]++|\|\||&&|>>|\+\+|--|.)', re.DOTALL
)
_AWK_REGEX = lazy_pattern(r"(?:\\.|\[\^?+]?+(?:\[:\w*+:]|[^]/\\\n]|\\[^]/\n])*+]|[^\\/\n[])*+/")
_AWK_UNSEEN = frozenset(
    ["system", "getline", "extension", "ENVIRON", "ARGV", "ARGC", "PROCINFO", "SYMTAB", "FUNCTAB", "|", "@", "\\", '"']
)
_AWK_BEFORE_A_REGEX = frozenset(
    [*"\n{}(,;~!=<>?:+-*/%^[", "||", "&&", "print", "printf", "return", "case", "else", "do"]
)
_AWK_CONTINUES = frozenset([",", "||", "&&", "?", ":"])
_AWK_STREAMS = ('"/dev/stderr"', '"/dev/stdout"')
_HIDES_CODE = lazy_pattern(r'[^\n/"#]*+["#][^\n]*/')


def awk_actions(script: str) -> Actions:
    tokens = ["\n", *_awk_tokens(script), "\n", "\n"]
    depth, printing_at = 0, None
    for before, token, after, last in zip(tokens, tokens[1:], tokens[2:], [*tokens[3:], ""], strict=False):
        depth += (token == "(") - (token == ")")
        if token in ("print", "printf"):
            printing_at = depth
        elif token in (";", "}") or (token == "\n" and before not in _AWK_CONTINUES and before != "\n"):
            printing_at = None if printing_at is None or depth <= printing_at else printing_at
        elif token in (">", ">>") and depth == printing_at and not (after in _AWK_STREAMS and last in "\n;}"):
            yield "unknown", token
            yield from [("output", after[1:-1])] if after.startswith('"') else ()
        elif token in _AWK_UNSEEN:
            yield "unknown", token
            texts = {"system": [last], "|": [before if after == "getline" else after]}.get(token, [])
            yield from (("runs", text[1:-1].replace('\\"', '"')) for text in texts if text.startswith('"'))


def _awk_tokens(script: str) -> Iterator[str]:
    """A regular expression becomes one token. Where a `/` can be read in two ways, it is a token of no known use."""
    at, previous = 0, "\n"
    while found := _AWK_TOKEN.match(script, at):
        at, token = found.end(), found[1]
        if token == "/" and previous in _AWK_BEFORE_A_REGEX:
            regex = _AWK_REGEX.match(script, at)
            at, token = (regex.end(), "regex") if regex else (len(script), "@")
        elif token == "/" and previous in (")", "++", "--", "length") and _HIDES_CODE.match(script, at):
            token = "@"
        if token:
            previous = token
            yield token


def _unless(unseen: str) -> Callable[[str], Actions]:
    """A reader for a language that reaches beyond its input only through these words."""
    return lambda script: iter([("unknown", script)] if re.search(rf'(?<![.\w"])(?:{unseen})\b', script) else [])


READERS: dict[str, Callable[[str], Actions]] = {
    "sed": sed_actions,
    "awk": awk_actions,
    "jq": _unless("env|ENV|import|include|modulemeta"),
    "yq": _unless(r"env|ENV|strenv|envsubst|load\w*|eval|system|import|include"),
}


# SQL. A `query` is proved only for text that PostgreSQL, MySQL and SQLite all split into the same tokens.
# The patterns from here on are compiled on first use, since few calls need them.
_SQL_TOKEN = (
    r"""(?a)\s++|--\ [\w .,]*+(?=\n|\Z)"""
    r"""|(\w++|'[^'\\]*+'|"[\w %.@:-]*+"|`[\w ]*+`|\[[\w ,]*+]|(?!--|/\*)[-+*/%<>=!|&~^(),.;:])|(?s:(.))"""
)
_LISTING = (
    r"\\(?:d[tivmnfsx]?|du|l|list|conninfo)\+?(?: [\w.*]+)?;?|\.(?:tables|schema|indexes|indices|databases)(?: \w+)?"
    r"|(?i:pragma (?:(?:table_x?info|index_(?:list|info)|foreign_key_list) ?\(['\"]?\w+['\"]?\)"
    r"|table_list|database_list|user_version|journal_mode|(?:integrity|quick|foreign_key)_check);?)"
)
# Lines that end a statement for SQLite, and BigQuery's long strings.
_READ_DIFFERENTLY = r"(?im)^[ \t]*+(?:\.|(?:go|/)\s*+(?:$|--))|'''|\"\"\""
_READING_STATEMENTS = ("select", "with", "explain", "show", "describe", "desc", "values", "table")
_SPOILS = (
    r"insert|update|delete|merge|into|create|drop|alter|truncate|grant|revoke|attach|call|copy|execute|declare|lock"
    r"|refresh|share|procedure|nextval|setval|next|fsdir|zipfile|pragma\w*|dblink\w*|lo_\w+|ts_stat|ts_rewrite"
    # Where credentials are kept.
    r"|pg_(?:shadow|authid|user_mappings?|subscription|\w*settings|hba_\w+)|user_mapping_options|mysql|\w*conninfo"
    r"|\w*(?:passw|secret|token|credential|api_?key|private_?key|authentication_string)\w*"
)
_MAY_PRECEDE_A_BRACKET = (
    r"select|from|join|on|using|where|and|or|not|in|exists|any|all|some|as|by|having|union|intersect|except|values|over"
    r"|filter|case|when|then|else|between|distinct|lateral|explain|like|group|limit|varchar|char|numeric|decimal"
    r"|count|sum|avg|min|max|total|stddev|variance|(?:array|string|jsonb?)_agg|group_concat|bool_(?:and|or)"
    r"|row_number|(?:dense_)?rank|lag|lead|ntile|(?:first|last)_value|percentile_(?:cont|disc)"
    r"|cast|coalesce|nullif|ifnull|i?if|greatest|least|typeof|abs|round|ceil|ceiling|floor|mod|power|sqrt|random"
    r"|(?:char_|octet_|array_|jsonb?_array_)?length|lower|upper|[lr]?trim|substr|substring|left|right|concat|concat_ws"
    r"|replace|instr|position|split_part|[lr]pad|hex|md5|now|date|time|datetime|strftime|julianday|extract|age|year"
    r"|month|day|date_(?:trunc|part|format|add|sub)|datediff|to_(?:char|date|timestamp)|json_extract|jsonb_pretty"
    r"|version|sqlite_version|database|current_(?:database|schema)|pg_size_pretty"
    r"|pg_(?:database|table|indexes|relation|total_relation)_size"
)
_NO_CODE = r"(?s)'[^']*+'|\"[^\"]*+\"|--[^\n]*+|/\*(?!!).*?(?:\*/|\Z)"
_DROPS = r"\b(?:drop\s++(?!not\b|default\b)|truncate\s++)[\w`]|\breset\s++master\b|\bpurge\s++binary\b"
_CHANGES_ROWS = r"\bdelete\s++from\b|\A\s*+(?:delete|update)\s"
_QUALIFIED = r"\bwhere\b(?!\s*+(?:1\s*+=\s*+1|true|1)\s*+(?:\)|\Z))"


def sql_effect(text: str) -> Effect:
    """`query` if it provably only reads, `destroy` if it may drop or overwrite a whole table, otherwise unknown."""
    if not is_unknown(text) and _only_reads(text):
        return "query"
    readings = [re.sub(_NO_CODE, lambda found: " x " if found[0][0] in "'\"" else " ", text)]
    if re.search(r"\\'|\$\w*\$|#|`", text):  # dialects disagree on where its strings end
        readings.append(text)
    statements = (each for reading in readings for each in reading.lower().split(";"))
    return "destroy" if any(map(_loses_data, statements)) else "unknown"


def _loses_data(statement: str) -> bool:
    changes_all = re.search(_CHANGES_ROWS, statement) and not re.search(_QUALIFIED, statement)
    return bool(changes_all or re.search(_DROPS, statement))


def _only_reads(text: str) -> bool:
    if re.fullmatch(_LISTING, text.strip()):
        return True
    statements: list[list[str]] = [[]]
    for found in re.finditer(_SQL_TOKEN, text):
        if found[2] or re.match(r"\d++\w", found[0]):  # `1into` may be two tokens
            return False
        if found[1] == ";":
            statements.append([])
        elif found[1]:
            statements[-1].append(found[1].lower())
    is_plain = any(statements) and not re.search(_READ_DIFFERENTLY, text)
    return is_plain and all(_is_query(tokens) for tokens in statements if tokens)


def _is_query(tokens: Sequence[str]) -> bool:
    if list(tokens[:3]) == ["show", "create", "table"]:
        tokens = ["show", *tokens[3:]]
    for at, token in enumerate(tokens[1:], 1):
        before, name = tokens[at - 1], token.strip("\"`[]'")
        is_name = token[0] != "'" or before in ("from", "join", ".", ",")  # SQLite takes a string for a name
        if is_name and re.fullmatch(_SPOILS, name):
            return False
        is_call = token == "(" and (before[-1].isalnum() or before[-1] in "_\"`]'")
        if is_call and (tokens[at - 2] == "." or not re.fullmatch(_MAY_PRECEDE_A_BRACKET, before)):
            return False
        # PostgreSQL reads `value.function` as a call, and `U&"..."` spells a name with escapes.
        is_field = before == "." and tokens[at - 2] != "pg_catalog"
        if (is_field and (tokens[at - 2] == ")" or name.startswith("pg_"))) or (before, token) == ("u", "&"):
            return False
    return tokens[0] in _READING_STATEMENTS


# The plain ways in which a Python, JavaScript, Ruby, Perl or PHP program loses work. One that is not caught is `run`.
_HINT = lazy_pattern(r"rm|Rm|remove|Remove|system|exec|spawn|popen|Popen|subprocess|output|passthru|`|%x|qx")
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
    if not _HINT.search(code):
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
