"""Which arguments of a command are secrets: by an option's or a variable's name, or by what the program takes."""

import os
import re
from collections.abc import Iterator, Sequence

from permission_system.events.masking.names import compiled, is_placeholder, is_secret, looks_random, secrecy, word_set
from permission_system.text import Span, lazy_pattern

Place = tuple[int, int, int]  # an argument's index, and the secret's start and end in it


def _option(flags: str, value: str = "(.+)") -> str:
    """An option with its value: attached, after `=`, or in the next argument."""
    return rf"(?:{flags})(?:\x1f(?!-\D{{1,20}}$)|=|(?<!\x1f)){value}"


# For each program or subcommand, a pattern over an argument and the next one, with `\x1f` between them.
# Its group is the secret.
_PROGRAMS = {
    "mysql,mysqldump,mysqladmin,mysqlimport,mysqlsh,mysqlcheck,mysqlpump,mysqlshow,mysqlbinlog,mariadb,mariadb-dump,"
    "mariadb-admin,7z,7za,7zz,rar,unrar": r"(?:-h?p(?!\x1f)|password\x1f)(.+)",
    "sshpass,login,mongo,mongosh,mongodump,mongorestore,mongoexport,mongoimport,useradd,usermod,twine,cqlsh,rdesktop,"
    "psexec,beeline,ncftp,ncftpget,ncftpput,"
    "cypher-shell,rabbitmqadmin,unlock-keychain,create-keychain,poetry publish": _option("-p"),
    "uv publish": _option("-[pt]"),
    "vercel,doctl,codecov,influx": _option("-t"),
    "nuget push": _option("-k"),
    "redis-cli,valkey-cli": _option(r"-a|(?i:auth)(?=\x1f)"),
    "zip,unzip,zipcloak,sqlcmd,bcp,osql,mosquitto_pub,mosquitto_sub,ipmitool,security import": _option("-P"),
    "ldapsearch,ldapadd,ldapmodify,ldapdelete,ldappasswd,ldapwhoami,add-generic-password,add-internet-password,"
    "smbpasswd": _option("-w"),
    "snmpwalk,snmpget,snmpset,snmpbulkwalk": _option("-[cAX]"),
    "xfreerdp,signtool": r"/p[:\x1f](.+)",
    "ssh-keygen": _option("-[NP]"),
    "openssl": r"(?:pass:|-(?:[kK]|hmac)\x1f)(.+)",
    "curl": _option(r"-[sSLfkvigGI]*+[uUE]|--(?:proxy-)?user|--cert", r"(?:[^:]*+:(?!//)(.+)|([^:]{7,}+):$)")
    + "|"
    + _option(r"-[sSLfkvigGI]*+b", r"([^=]++=.+)")
    + "|"
    + _option("--oauth2-bearer"),
    "http,https,xh": _option("-a|--auth", r"(?:[^:]*+:)?(.+)"),
    "ab": _option("-[AP]", r"[^:]*+:(.+)"),
    "hey,oha": _option("-a", r"[^:]*+:(.+)"),
    "schtasks": r"(?i:/r?p)\x1f(.+)",
    "smbclient,rpcclient": _option("-U|--user", r"[^%]*+%(.+)"),
    "lftp": _option("-u", r"[^,]*+,(.+)"),
    "sqlplus": r"\w++/([^@\x1f]+)",
    "secret": _option(r"-b|--body|--value"),
    "put-parameter": _option("--value"),
    "nmcli": r"(?:password|\S*\.psk)\x1f(.+)",
    "pdftk": r"\w++(?<=_pw)\x1f(.+)",
}
_PATTERNS = {program: pattern for programs, pattern in _PROGRAMS.items() for program in programs.split(",")}
_ANY_PROGRAM = _option(
    "-u|--user|--auth|--creds|--basic-auth", r"[\w.@-]*+:(?!\d++$|//|[a-z./~$\0]++$|\$\{?\w++}?$)(.+)"
)
# These take the secret as an operand: so many arguments after them, not counting options.
_OPERANDS = {
    program: position
    for position, programs in {
        1: "ConvertTo-SecureString,vault login,operator unseal,wandb login,cargo login,snyk auth,setapikey,"
        "set-initial-password,openssl passwd,github-oauth,gitlab-token",
        2: "add_user,change_password,wpa_passphrase,cf auth,cloudflared service,http-basic,net user",
        3: "htpasswd,-setairportnetwork,isql,net use",
        5: "mc alias",
    }.items()
    for program in programs.split(",")
}
_SETTING = word_set("set config setenv setx set-environment config:set ngrok write put")
_WRAPPERS = word_set(
    """sudo doas env exec command builtin time nice nohup timeout xargs setsid stdbuf
    if then else elif do while until ! {"""
)

# Hints that each stand for several programs.
_STEMS = ("login ", *word_set("mysql mariadb mongo ldap mosquitto_ curl sshpass snmp http-basic github-oauth"))
HINTS = frozenset(
    [
        *_STEMS,
        *(name.lower() + end for name in (*_PATTERNS, *_OPERANDS) if not name.startswith(_STEMS) for end in " \"'"),
        *(" -u", "--user", "--creds", "sudo -s", "chpasswd", "kinit", "vercel", "base64"),
    ]
)
"""In lower case. With a name that says "secret", these are all that can make an argument one."""

_WRAPPERS_OWN = lazy_pattern(r"-.*|[\d.]++[smh]?")
_ASSIGNMENT = lazy_pattern(r"\w++\+?=")
_NAMED = lazy_pattern(r"(?:\$env:)?([\w.\[\]/:@-]{1,200}?)(?:\+?=|:=)(?:([\w.-]{1,200}+)=(?!=|$))?")
_HEADER = lazy_pattern(r"([\w-]{1,80}+):\ *+(?:(?i:bearer|basic|token|digest|bot|api-?key)\ ++)?")
_NEXT_FIELD = lazy_pattern(r"[&,][\w.\[\]-]{1,40}+=[^=]")
_OPTION = lazy_pattern(r"--?[A-Za-z][\w.-]++")
_READS_SECRET = lazy_pattern(
    r"(?:^| )(?:--[\w-]*(?:password|token)-stdin|--with-token|--passphrase-fd|--stdin|chpasswd|kinit|sudo -S"
    r"|secrets? (?:set|put|create|versions add)|vercel env add)(?: |$)"
)


def program_index(arguments: Sequence[str]) -> int:
    """Which argument is the program, after assignments and such wrappers as `sudo`. The length, if none is."""
    wrapped = False
    for index, argument in enumerate(arguments):
        wrapped = wrapped or argument in _WRAPPERS
        is_passed = argument in _WRAPPERS or _ASSIGNMENT.match(argument)
        if not (is_passed or (wrapped and _WRAPPERS_OWN.fullmatch(argument))):
            return index
    return len(arguments)


def reads_secret(arguments: Sequence[str]) -> bool:
    """Whether the command takes a secret on its standard input."""
    return bool(_READS_SECRET.search(" ".join(argument[:100] for argument in arguments[:20])))


def secret_places(arguments: Sequence[str], program: int) -> list[Place]:
    places = list(_by_program(arguments, program))
    taken = {index for index, _, _ in places}  # `-psecret` names nothing
    is_setting = False
    for index, argument in enumerate(arguments):
        before = arguments[index - 1] if index and index - 1 not in taken else ""
        if span := _named_value(argument, before):
            places.append((index, *span))
        if index > program and _is_value_of(before, argument, is_setting):
            places.append((index, 0, len(argument)))
            taken.add(index)
        is_setting = is_setting or argument in _SETTING
    if "--secret" in arguments and arguments[program : program + 3] == ["pulumi", "config", "set"]:
        operands = [index for index in range(program + 3, len(arguments)) if not arguments[index].startswith("-")]
        places += [(index, 0, len(arguments[index])) for index in operands[1:][-1:]]
    return places


def _named_value(argument: str, before: str) -> Span | None:
    """The value in `NAME=value`, `--name=value`, `--env=NAME=value` or `-H 'Name: value'`."""
    if before in ("-H", "--header") and (header := _HEADER.match(argument)):
        return (header.end(), len(argument)) if is_secret(header[1], argument[header.end() :]) else None
    named = _NAMED.match(argument)
    for group in (1, 2) if named else ():
        if named and (name := named[group]) and secrecy(name.rpartition("/")[2]):
            start = argument.index("=", named.end(group)) + 1
            is_field = not name.isupper() and not name.startswith("--")
            following = _NEXT_FIELD.search(argument, start) if is_field else None
            end = following.start() if following else len(argument)
            return (start, end) if is_secret(name, argument[start:end]) else None
    return None


def _is_value_of(name: str, value: str, is_setting: bool) -> bool:
    if not _OPTION.fullmatch(name) and not (is_setting and re.fullmatch(r"[\w./:@-]++", name)):
        return False
    is_option = value.startswith("--") or (value.startswith("-") and not looks_random(value))
    if is_option or value.startswith(("id=", "=", "pass:", "env:", "file:")):
        return False
    if name in ("secret", "secrets", "token", "credentials", "set-credentials"):  # these are subcommands too
        return looks_random(value) and "=" not in value[:-2]
    name = name.rpartition("/")[2]
    is_section = is_setting and "." in name and secrecy(name)  # `pypi-token.pypi`, but not `credential.helper`
    return is_secret(name, value) or bool(is_section and is_secret(name.partition(".")[0], value))


def _by_program(arguments: Sequence[str], program: int) -> Iterator[Place]:
    """A program may be named anywhere, as in `docker exec db mysql -p...`. Its options hold until the next one."""
    name, operands = "", 0
    for index in range(program, len(arguments)):
        argument = arguments[index]
        if argument.startswith("-") or name:
            place = _match(_PATTERNS[name], arguments, index) if name in _PATTERNS else None
            if place := place or (_match(_ANY_PROGRAM, arguments, index) if argument.startswith("-") else None):
                yield place
                name = "" if name == "sshpass" else name
        operands += not argument.startswith("-")
        if name in _OPERANDS and not argument.startswith("-") and _is_operand(name, operands, arguments, index):
            yield index, 0, len(argument)
        if following := _next_program(name, arguments, index):
            name, operands = following, 0


def _next_program(current: str, arguments: Sequence[str], index: int) -> str | None:
    name, before = os.path.basename(arguments[index]), arguments[index - 1] if index else ""
    if (subcommand := f"{os.path.basename(before)} {name}") in _PATTERNS or subcommand in _OPERANDS:
        return subcommand
    if before == "config" and (section := name.partition(".")[0]) in _OPERANDS:  # as in `http-basic.example.com`
        return section
    if name not in _PATTERNS and name not in _OPERANDS and name not in ("ssh", "scp", "mkdir"):
        return None
    if current and current != "sshpass" and (before.startswith("-") or name in ("login", "secret", "http", "https")):
        return None  # an option's value, or a subcommand
    return None if before in ("-name", "-iname", "-user", "-group") else name


def _is_operand(name: str, operands: int, arguments: Sequence[str], index: int) -> bool:
    if name == "htpasswd":  # its last, and only with -b
        return index == len(arguments) - 1 and any(re.fullmatch(r"-\w*b\w*", each) for each in arguments[:8])
    if name.startswith("net "):  # its options begin with a slash, and a drive's letter may come before the share
        before = [each for each in arguments[max(index - 8, 0) : index] if not each.startswith("/")]
        follows = before[-2:-1] == ["user"] if name == "net user" else before[-1].startswith("\\")
        return follows and not arguments[index].startswith("/") and not is_placeholder(arguments[index])
    is_setting = name == "vault login" and _ASSIGNMENT.match(arguments[index])
    return operands == _OPERANDS[name] and not (is_setting or is_placeholder(arguments[index]))


def _match(pattern: str, arguments: Sequence[str], index: int) -> Place | None:
    argument = arguments[index]
    found = compiled(pattern).match(argument)
    if not found and index + 1 < len(arguments):
        found = compiled(pattern).match(f"{argument}\x1f{arguments[index + 1]}")
    if not found or not found.lastindex or is_placeholder(found[found.lastindex]):
        return None
    start, end = found.span(found.lastindex)
    if end <= len(argument):
        return index, start, end
    return (index + 1, start - len(argument) - 1, end - len(argument) - 1) if start > len(argument) else None
