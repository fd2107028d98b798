"""Reads a ledger's URL, in the forms that SQLAlchemy has made customary. No message shows its password."""

import re
from urllib.parse import parse_qs, unquote

from permission_system.errors import LedgerError

# `urlsplit` would end a password at a slash or a question mark, and show the rest of it as the database.
_PARTS = re.compile(
    r"(?P<scheme>(?:sqlite|postgres|postgresql)(?:\+\w+)?)://"
    r"(?:(?P<user>[^:/]*)(?::(?P<password>[^@]*))?@)?"
    r"(?P<server>(?P<host>\[[^/?]+\]|[^:/?]*)(?::(?P<port>\d*))?)"
    r"(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?"
)


class Url:
    """`sqlite:///FILE`, or `postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE` with any part left out."""

    def __init__(self, address: str) -> None:
        if not (match := _PARTS.fullmatch(address)):
            raise LedgerError(
                "unavailable", "The ledger's URL must be sqlite:///FILE or postgresql://USER@HOST/DATABASE"
            )
        self._parts = parts = match.groupdict("")
        self.is_sqlite = parts["scheme"].startswith("sqlite")
        self.database = unquote(parts["dbname"])
        if not self.is_sqlite and "@" in parts["host"] + self.database:
            raise LedgerError("unavailable", "The ledger's URL has a stray @. In a password, write it as %40")
        login = parts["user"] + (":***" if parts["password"] else "")
        self.shown = f"{parts['scheme']}://{login and login + '@'}{parts['server']}/{parts['dbname']}".removesuffix("/")

    def libpq_options(self) -> dict[str, str]:
        options = {name: unquote(self._parts[name]) for name in ("user", "password", "dbname", "port")}
        options["host"] = self._parts["host"].strip("[]")
        query = parse_qs(self._parts["query"])
        servers = [re.fullmatch(r"([\w.-]*)(?::(\d*))?", each) for each in query.get("host", [])]
        if "port" not in query and any(each and each[2] for each in servers):  # as in `?host=a:5432&host=b:5433`
            query["port"] = [(each and each[2]) or "" for each in servers]
            query["host"] = [each[1] if each else host for each, host in zip(servers, query["host"], strict=True)]
        options |= {name: ",".join(values) for name, values in query.items()}
        return {name: value for name, value in options.items() if value}
