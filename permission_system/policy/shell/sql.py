"""What the text given to a database client does.

A `query` is proved only for text that PostgreSQL, MySQL and SQLite all split into the same tokens.
"""

import re
from collections.abc import Sequence

from permission_system.policy.effects import Effect
from permission_system.policy.shell.expansion import is_unknown

# The patterns are compiled on first use, since few calls hold SQL.
_TOKEN = (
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
    for found in re.finditer(_TOKEN, text):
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
