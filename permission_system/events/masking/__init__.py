"""Hides secrets in what leaves the person's own dialog: events, logs and history.

Masking finds spans of a text and writes `***` over them. It never hides a program's name or a shell operator, because
a person may approve a command from its masked form. The time is linear in the text.

`search` makes one quick pass for hints, such as "token" or "ghp_". Most text has none. The rest is searched for:

- `shapes`: secrets that show by their own form, such as `ghp_...` or the password in a URL;
- `assignments`: values under a name that says "secret", in code, configuration and tables;
- `arguments`: the arguments of a command that are secrets, such as that of `mysql -p`.

`names` judges how secret a name sounds and how random a value looks, and `words` says where a shell word ends.

A call's input is masked once, by its structure, as a `MaskedCall`. That remembers the secrets it found, and so can hide
them in text made from the input, where their quoting and their names are gone.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from permission_system.events.masking import search
from permission_system.events.masking.names import Secrecy, is_secret, looks_random, secrecy
from permission_system.text import MAX_DEPTH, Span, as_json_text, lazy_pattern, well_formed

MASK = "***"
CUT = "…"
LONGEST_TEXT = 32_768
LONGEST_INPUT = 4 * LONGEST_TEXT

_COMMAND_KEYS = frozenset(["command", "commands", "cmd", "command_line", "commandLine", "script", "args", "argv"])
_NAME_KEYS = ("name", "Name", "key", "Key", "header", "field", "label", "element", "ParameterKey")
_VALUE_KEYS = ("value", "Value", "text", "ParameterValue")
_URL = lazy_pattern(r"\w++://[^\s`|]++")

LONGEST_MESSAGE = 1000  # of those between a person and an agent
_MOST_SEARCHED = 32_768  # for secrets, one of which may begin before the end that is shown
_READ_AHEAD = 4096  # a document is searched this far past its cut, for the end of a secret that begins before it
_COST_OF_ITEM = 8  # what any value counts toward `LONGEST_INPUT`, besides its text
_UNLIMITED = 1 << 62

_MOST_SECRETS = 100  # with more, a copy is hidden whole
_SHORTEST_COPY = 4
_UNMISTAKABLE = 8  # so much of a secret is hidden even inside a longer word
_UNQUOTED = lazy_pattern(r"""[^\s"'\\]++""")


def is_secret_name(name: str) -> bool:
    """Whether a variable's name says that it holds a secret: `STRIPE_SECRET_KEY` does, `SSH_AUTH_SOCK` does not."""
    return secrecy(name) >= Secrecy.LIKELY


def mask(text: str) -> str:
    """Mask text of any kind. If it is a command line, every command in it stays."""
    return _hidden(text, search.in_unknown_text(text))


def mask_json(data: Any) -> Any:
    """Mask all text in JSON-like data, and whatever stands under a secret's name. Nothing is cut."""
    return MaskedCall(data, cut=False).input


def shortened(text: str, longest: int) -> str:
    """Only for text that is masked already: half a secret is hard to recognise."""
    return text if len(text) <= longest else text[:longest] + CUT


def masked_end(message: str, call: "MaskedCall | None" = None) -> str:
    """The end of an agent's message, which says most. A `call` knows further secrets that it may quote."""
    end = well_formed(message.strip()[-_MOST_SEARCHED:])
    end = (call or MaskedCall(None)).mask_preview(end, len(end) * len(MASK))
    return end if len(end) <= LONGEST_MESSAGE else CUT + end[len(CUT) - LONGEST_MESSAGE :]


class MaskedCall:
    """A call's `input` and `value` (its command, path or target) as they may be kept.

    With `cut`, each text of the input ends at `LONGEST_TEXT` characters, and all of it near `LONGEST_INPUT`.
    """

    def __init__(self, input: Any, value: str | None = None, *, cut: bool = True) -> None:
        self._longest = LONGEST_TEXT if cut else _UNLIMITED
        self._room = LONGEST_INPUT if cut else _UNLIMITED
        self._secrets: set[str] = set()
        self._random: set[str] = set()  # those of them that no ordinary word equals, as they are written
        self._exact_value = value
        self._has_command = False
        self.value: str | None = None
        self.input = self._data(input, False, 0)
        if self._random:  # one may stand again under a harmless key. A command stays readable
            self.input = _with_texts(self.input, self._without_repeats, _COMMAND_KEYS)
        if value is not None and self.value is None:
            is_url = not self._has_command and _is_url(value)
            spans = search.in_document(value) if is_url else search.in_command(value)
            # In a command, a word that only equals a secret may be the program that runs.
            copies = () if self._has_command else self._copies(value)
            spans += copies
            self._remember(value, spans)
            self.value = _hidden(value, spans)

    def mask_copy(self, text: str) -> str:
        """Mask text that may quote the input, even without its quoting or cut short: a reason or an ask."""
        if text == self._exact_value and self.value is not None:
            return self.value
        return _hidden(text, [*search.in_unknown_text(text), *self._copies(text)])

    def without_copies(self, text: str) -> str:
        """Hide only the input's own secrets, in text that must otherwise arrive as it was written."""
        return _hidden(text, list(self._copies(text)) if self._secrets else ())

    def data_without_copies(self, data: Any) -> Any:
        """The same for each text in JSON data, such as an edit that moves a secret to a harmless key."""
        return _with_texts(data, self.without_copies) if self._secrets else data

    def mask_message(self, message: str) -> str:
        """Mask a question that ends with the call's value. Someone may approve from it, so it shows every command."""
        if self._exact_value and self.value and message.endswith(self._exact_value):
            return mask(message.removesuffix(self._exact_value)) + self.value
        return mask(message)

    def mask_preview(self, text: str, longest: int = LONGEST_TEXT) -> str:
        """Mask and cut a document that may quote the input, such as a diff or a plan."""
        read = text[: longest + _READ_AHEAD]
        return _hidden(text, [*search.in_document(read), *self._copies(read)], longest)

    def holds_secret(self, text: str) -> bool:
        """Whether this text, such as a grant's pattern, cannot be stored as it is."""
        return self.mask_copy(text) != text

    def _data(self, data: Any, is_command: bool, depth: int) -> Any:
        self._room -= _COST_OF_ITEM
        if isinstance(data, str):
            return self._text(data, is_command)
        if data is None or isinstance(data, (int, float)):
            return data
        if not isinstance(data, (dict, list, tuple, Mapping)):
            return self._text(str(data), is_command)
        if depth >= MAX_DEPTH:
            try:
                return self._text(as_json_text(data), False)
            except (TypeError, ValueError):
                return f"{CUT} nested too deeply"
        if isinstance(data, (list, tuple)):
            return self._list(data, is_command, depth + 1)
        return self._mapping(data, depth + 1)

    def _mapping(self, data: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        masked: dict[str, Any] = {}
        for key, item in data.items():
            if self._room <= 0:
                return masked | {CUT: f"{len(data) - len(masked):,} more"}
            name = str(key)
            shown = name if name.isidentifier() and len(name) < 16 else self._text(name, False)
            if name in _VALUE_KEYS:  # as in {"name": "X-Api-Key", "value": ...}
                name = next((data[each] for each in _NAME_KEYS if isinstance(data.get(each), str)), name)
            is_kubernetes_secret = name in ("data", "stringData") and data.get("kind") == "Secret"
            if is_kubernetes_secret or (secrecy(name) and _is_secret_item(name, item)):
                masked[shown] = self._hide_whole(item)
            else:
                masked[shown] = self._data(item, name in _COMMAND_KEYS, depth)
        return masked

    def _list(self, items: Sequence[Any], is_command: bool, depth: int) -> list[Any]:
        kept = items[: max(self._room, 0) // _COST_OF_ITEM]
        arguments = [item[: self._longest + _READ_AHEAD] if isinstance(item, str) else "" for item in kept]
        is_pair = len(items) == len(kept) == 2 and not is_command and _is_secret_pair(*arguments)
        masked: list[Any] = []
        self._has_command |= is_command
        for item, spans in zip(kept, search.in_arguments(arguments, is_command), strict=True):
            if self._room <= 0:
                break
            if is_pair and masked:
                masked.append(self._hide_whole(item))
            elif isinstance(item, str):
                self._room -= _COST_OF_ITEM
                masked.append(self._kept(item, spans))
            else:
                masked.append(self._data(item, is_command, depth))
        return masked if len(masked) == len(items) else [*masked, f"{CUT} {len(items) - len(masked):,} more"]

    def _text(self, text: str, is_command: bool) -> str:
        is_value = text == self._exact_value
        if is_command or (is_value and not _is_url(text)):
            self._has_command |= is_command
            spans = search.in_command(text)
        else:
            spans = search.in_document(text if is_value else text[: self._longest + _READ_AHEAD])
        kept = self._kept(text, spans)
        if is_value:
            self.value = kept if len(text) <= self._longest else _hidden(text, spans)
        return kept

    def _kept(self, text: str, spans: list[Span]) -> str:
        self._room -= len(text) if len(text) < self._longest else self._longest
        if spans:
            self._remember(text, spans)
        return _hidden(text, spans, self._longest)

    def _hide_whole(self, item: Any) -> str:
        parts = item.values() if isinstance(item, Mapping) else item if isinstance(item, list | tuple) else [item]
        for part in parts:
            if isinstance(part, str | int):
                self._remember(text := str(part), [(0, len(text))])
        return MASK

    def _remember(self, text: str, spans: list[Span]) -> None:
        for start, end in _merged(spans):
            secret = text[start + text.startswith(("$'", '$"'), start) : end]
            if len(self._secrets) <= _MOST_SECRETS and len(secret.strip("\"'")) >= _SHORTEST_COPY:
                self._secrets.add("".join(_UNQUOTED.findall(secret)))
                if len(bare := secret.strip("\"'")) >= _UNMISTAKABLE and looks_random(bare):
                    self._random.add(bare)

    def _without_repeats(self, text: str) -> str:
        if text != self.value:
            for secret in sorted(self._random, key=len, reverse=True):
                text = text.replace(secret, MASK)
        return text

    def _copies(self, text: str) -> Iterator[Span]:
        """Where the input's secrets, or their beginnings, occur. Quotes, backslashes and spacing are passed over."""
        if len(self._secrets) > _MOST_SECRETS:
            yield 0, len(text)
        elif self._secrets:
            runs = list(_UNQUOTED.finditer(text))
            offsets = [0, *accumulate(len(run[0]) for run in runs)]
            unquoted = "".join(run[0] for run in runs)

            def place(offset: int) -> int:
                index = bisect_right(offsets, offset) - 1
                return runs[index].start() + offset - offsets[index]

            for secret in filter(None, self._secrets):
                for offset, length in _beginnings(secret, unquoted):
                    start, end = place(offset), place(offset + length - 1) + 1
                    if _is_copy(text, start, end, length, length == len(secret)):
                        yield start, end


def _with_texts(data: Any, change: Callable[[str], str], but_under: frozenset[str] = frozenset()) -> Any:
    if isinstance(data, dict):
        return {key: item if key in but_under else _with_texts(item, change, but_under) for key, item in data.items()}
    if isinstance(data, list):
        return [_with_texts(item, change, but_under) for item in data]
    return change(data) if isinstance(data, str) else data


def _beginnings(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """The place and length of each occurrence of the secret, and of each that breaks off."""
    for wanted in dict.fromkeys([secret, secret[:_SHORTEST_COPY]]):
        at = text.find(wanted)
        while at >= 0:
            length = len(wanted)
            while length < len(secret) and text[at + length : at + length + 1] == secret[length]:
                length += 1
            yield at, length
            at = text.find(wanted, at + length)


def _is_copy(text: str, start: int, end: int, length: int, is_whole: bool) -> bool:
    if not is_whole:
        return text.startswith(("...", CUT, "/*", "')", "', "), end) or length >= 2 * _UNMISTAKABLE
    return length >= _UNMISTAKABLE or not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())


def _is_url(text: str) -> bool:
    return "://" in text and _URL.fullmatch(text) is not None


def _is_secret_item(name: str, item: Any) -> bool:
    if isinstance(item, str):
        return is_secret(name, item)
    return secrecy(name) is Secrecy.CERTAIN and not isinstance(item, bool | None)


def _is_secret_pair(name: str, value: str) -> bool:
    """As in ["Authorization", "..."], but not in ["password", "email"]."""
    is_header = name[:1].isupper() and " " not in name and not secrecy(value)
    return is_header and is_secret(name, value)


def _hidden(text: str, spans: Sequence[Span], longest: int = _UNLIMITED) -> str:
    """The text up to `longest`, with the mask in place of each span."""
    if not spans and len(text) <= longest:
        return well_formed(text)
    shown, at = [], 0
    for start, end in _merged(spans):
        if start < longest:
            shown += [text[at:start], MASK]
            at = end
    return well_formed("".join(shown) + text[at:longest]) + CUT * (len(text) > longest)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        elif start < end:
            merged.append((start, end))
    return merged
