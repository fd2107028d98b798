"""Secrets that show by their own form: vendors' tokens, private keys, and credentials in URLs and statements."""

import re
from collections.abc import Iterator

from permission_system.events.masking.names import compiled, is_placeholder, looks_random
from permission_system.text import Span

# A token's prefix, and what follows it.
_TOKENS = {
    "pst_": r"[\w-]{16,}+",  # our own
    "sk-": r"(?![a-z]{1,12}(?:-[a-z]{1,12}){1,9}(?![\w-]))[\w-]{16,}+",  # OpenAI, Anthropic
    "sk_live_ sk_test_ rk_live_ rk_test_ whsec_": r"[\w+/]{10,}+",  # Stripe
    "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_": r"\w{20,}+",
    "glpat- gldt- glrt- glptt- glcbt- gloas- glsoat- glagent-": r"[\w-]{16,}+(?:\.\w{2}\.\w++)?",  # GitLab
    "xoxa- xoxb- xoxc- xoxd- xoxe- xoxp- xoxr- xoxs- xapp-": r"[\w-]{10,}+",  # Slack
    "AKIA ASIA ABIA ACCA": r"[A-Z0-9]{16}\b",  # AWS
    "AIza GOCSPX- ya29. 1//0": r"[\w-]{20,}+(?:\.[\w-]{20,}+)*+",  # Google
    "npm_ hf_ gsk_ r8_ sk_ xai- pplx- sbp_ rubygems_ nvapi- tvly- fw_": r"(?:\w{1,5}-)?[A-Za-z0-9]{28,}+[\w-]*+",
    "shpat_ shpss_ shpca_ shppa_ dapi": r"[a-fA-F0-9]{32}[\w-]*+",  # Shopify, Databricks
    "pypi-": r"[\w-]{40,}+",
    "dop_v1_ doo_v1_ dor_v1_ dckr_pat_ lin_api_ lsv2_ sntrys_ sntryu_ glsa_ glc_ figd_ ntn_ nfp_ pcsk_ sb_secret_ "
    "pscale_tkn_ pscale_pw_ sq0atp- sq0csp- tskey- xkeysib- PMAK- NRAK- ATATT ATBB AGE-SECRET-KEY- hvs. hvb. "
    "dp.pt. dp.st. pat-na1- pat-eu1-": r"(?=[\w+/=-]{0,60}[A-Z0-9])[\w+/=-]{20,}+",
    "SG.": r"[\w-]{16,}+\.[\w-]{16,}+",  # SendGrid
    "eyJ": r"[\w-]{8,}+\.[\w-]{8,}+(?:\.[\w-]*+){1,3}+",  # JSON Web Tokens
}
_TOKEN = "|".join(f"(?:{'|'.join(map(re.escape, starts.split()))}){rest}" for starts, rest in _TOKENS.items())
# No word begins like these, so they count even as the end of a name, as in `deploy_ghp_...`.
_AFTER_A_NAME = r"(?<=[_-])(?=pst_|gh[pousr]_|github_pat_|glpat-|xox.-|[sr]k_live_|sk-(?:ant|proj)-|AKIA|AIza)"
_TELEGRAM_TOKEN = r"(?:bot)?\d{8,12}:AA[\w-]{30,}+"

_LITERAL = r"""(?:Some\()?b?["']([^"'\n]++)"""
_ARGUMENT = r"""(?:"[^"\n]{0,200}+"|'[^'\n]{0,200}+'|\{[^{}]{0,200}+}|[^,()\n]{1,128}+),\s*+"""
# The functions that take a secret, by how many arguments come before it.
_FUNCTIONS = {
    "fernet( github( bearer_auth( .apikey(": 0,
    "login( auth( credential( credentials( jwt.encode( jwt.decode( jwt.sign( jwt.verify( createhmac(": 1,
    "getconnection( mysqli( mysqli_connect( pdo(": 2,
}

# By the text without which a shape cannot occur. The secret is the one capturing group.
_SHAPES = {
    "://": r"""://(?:[^\s/:@'"]{0,128}+(?:@[\w.-]{1,128}+)?):(?!\d{1,5}[/?\#,;])
        ([^\s/'"]{1,256}(?=@[\w\[$\0{/])|[^\s'"@]{1,256}+(?=@[\w.-]{1,128}+(?:[:/\s'"]|$)))""",
    "@tcp(": r":([^\s:'\"]{1,256})@tcp\(",
    "jdbc:oracle": r"jdbc:oracle:\w{1,9}:\w{1,64}/([^\s@'\"]{1,256})@",
    "hooks.": r"hooks\.(?:slack|zapier)\.com/\w++/([\w/-]++)",
    "/webhook": r"(?:/api/webhooks|\.office\.com/webhook\w{0,4})/([\w/@-]{16,}+)",
    "identified ": r"""(?i:identified\ (?:with\ \w{1,40}\ )?by)\ ++('[^'\n]*+'|"[^"\n]*+"|[^\s;'"]++(?=;))""",
    "password for ": r"""(?i:set\ password\ for)\ \S{1,128}+\ ?=\ ?(?:PASSWORD\()?('[^'\n]*+')""",
    ":5432:": r"(?m:^[\w.*-]{1,128}+:5432:[\w*-]++:[\w*-]++:(\S++))",  # .pgpass
    "webhook": r"""(?i:webhook(?:_?url)?)["']?\ ?[=:]\ ?["']?https://[\w.-]++/(?:services|hooks)/([\w/-]++)""",
    "private-lines:": r"Private-Lines:\ \d++\r?\n((?:[A-Za-z0-9+/=]++\r?\n)++)",  # PuTTY
}
# These are secrets only if they look random.
_POSSIBLE_SHAPES = {
    "://": r"://([\w-]{16,}+)(?::(?:x-oauth-basic)?)?@",
    "bearer ": r"""(?i:bearer)\ {1,3}(?:["']\ ?[+.]\ ?["'])?([\w.~+/=-]{8,}+)""",
    "basic ": r"Basic\ ([A-Za-z0-9+/]{12,}+={0,2})",
    "auth": r"""(?i:auth)\ ?[=:]\ ?[(\[]\s*+["'][^"'\n]{1,128}+["'],\s*+["']([^"'\n]++)""",
    "credentials": r"""(?i:credentials)\ ?=\ ?\(["'][^"'\n]{1,128}+["'],\s*+["']([^"'\n]++)""",
    "appid=": r"[?&]appid=([\w-]{16,}+)",
    "code=": r"[?&]code=([\w%/=-]{20,}+)",
    "%3d": r"(?i:password|secret|token|api_?key)%3[dD]((?:[\w.!-]|%(?!26))++)",
} | {
    function: rf"(?i:{re.escape(function)})\s*+(?:{_ARGUMENT}){{{position}}}{_LITERAL}"
    for functions, position in _FUNCTIONS.items()
    for function in functions.split()
}
_PRIVATE_KEY = r"""-{4,5}\ ?BEGIN[\ A-Z0-9]{0,30}PRIVATE\ KEY[\ A-Z]{0,6}-{4,5}
    ((?:(?:[\s"'+,]|\\[rn])*+
        (?:(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]*+|[A-Za-z0-9+/=]++(?=[\r\n"'\\-]|\ *+$|\ [A-Za-z0-9+/=-])))++
     (?:(?:\s|\\[rn])++(?=-{4}))?)"""

_TOKEN_HINTS = {":aa", *(start.lower() for starts in _TOKENS for start in starts.split())}
HINTS = {*_TOKEN_HINTS, *_SHAPES, *_POSSIBLE_SHAPES, "private key"}
"""In lower case. Text that holds none of these holds no shape."""


def tokens(text: str, hints: set[str]) -> Iterator[Span]:
    """`hints` are those of `HINTS` that the text holds."""
    if not hints.isdisjoint(_TOKEN_HINTS):
        pattern = compiled(
            rf"(?:(?<![\w-])|(?<=\\[nt])|(?<=\s-[a-zA-Z])|{_AFTER_A_NAME})(?:{_TOKEN}|{_TELEGRAM_TOKEN})"
        )
        yield from (found.span() for found in pattern.finditer(text))


def private_keys(text: str) -> Iterator[Span]:
    if "PRIVATE KEY" in text:
        yield from (found.span(1) for found in compiled(_PRIVATE_KEY).finditer(text))


def credentials(text: str, hints: set[str]) -> Iterator[Span]:
    for hint in hints & _SHAPES.keys():
        yield from (each.span(1) for each in compiled(_SHAPES[hint]).finditer(text) if not is_placeholder(each[1]))
    for hint in hints & _POSSIBLE_SHAPES.keys():
        yield from (each.span(1) for each in compiled(_POSSIBLE_SHAPES[hint]).finditer(text) if looks_random(each[1]))
