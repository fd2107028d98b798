"""The accesses that fetching a web address makes."""

import ipaddress
import re
from contextlib import suppress
from unicodedata import normalize
from urllib.parse import unquote

from permission_system.policy.accesses import SHOW, Access, File, Name
from permission_system.policy.arguments import paths_in_address
from permission_system.policy.shell.state import CallSite

# Browsers and Node take a backslash for a slash. Python's clients and curl do not, and so may see another host.
_ADDRESS = r"([a-z][\w+.-]*+:(?!\d+(?:/|$)))?[/\\]*+(?:[^/{0}?#]*@)?(\[[^]]*]|[^/\\?#:]*)(:\d*)?(.*)"
_READINGS = [re.compile(_ADDRESS.format(backslash), re.IGNORECASE | re.DOTALL) for backslash in (r"\\", "")]
_DROPPED = dict.fromkeys(map(ord, "\t\r\n"))
_PADDING = "".join(map(chr, range(33)))
_HOST = re.compile(r"[\w.-]*")
_LONGEST_HOST = 1000


def fetches(address: str, where: CallSite) -> list[Access]:
    """A fetch is matched by its address and by `domain:HOST`. An ask or a deny matches any spelling of either."""
    tidy = address.strip(_PADDING).translate(_DROPPED)
    names: dict[str, Access] = {}
    for found in filter(None, (reading.fullmatch(tidy) for reading in _READINGS)):
        scheme, host, port, rest = found.groups("")
        host = unquote(host).lower().rstrip(".")
        same = _same_hosts(host)
        whole = [f"{scheme}//{each}{end}{unquote(rest) or '/'}" for each in same for end in {port, ""}]
        others = (*(f"domain:{each}" for each in same), *whole)
        names[host] = Name("web_fetch", f"domain:{host}", (address,), others)
    local = [File(path, where.cwd, SHOW) for path in paths_in_address(tidy)]
    return [*names.values(), *local]


def _same_hosts(host: str) -> set[str]:
    """The host as a resolver gets it: without look-alike letters, in Punycode, or as a usual IP address."""
    import socket  # slow to import, and few calls fetch

    plain = normalize("NFKC", host[:_LONGEST_HOST]).replace("\N{IDEOGRAPHIC FULL STOP}", ".")
    same = {host, *(name.rstrip(".") for name in [plain, *_HOST.findall(plain)[:1]])}
    with suppress(UnicodeError):
        encoded = plain.encode("idna").rstrip(b".")
        same |= {encoded.decode(), encoded.decode("idna")}
    with suppress(OSError, ValueError):
        same.add(socket.inet_ntoa(socket.inet_aton(plain)))
    with suppress(ValueError):
        number = ipaddress.IPv6Address(plain.strip("[]"))
        same.add(str(number.ipv4_mapped or f"[{number}]"))
    return same
