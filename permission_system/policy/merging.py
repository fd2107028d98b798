"""Adds rules to the text of a policy file. Its comments stay, and so does each ask or deny on a pattern."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from permission_system.policy import hosts, json_text
from permission_system.policy.files import each_rule
from permission_system.policy.json_text import PathStep
from permission_system.policy.rules import holds_patterns
from permission_system.policy.ruleset import DIRECTED, PATH_SURFACES
from permission_system.policy.wildcards import Wildcard, fixed_start, is_catch_all, is_wild

_STRICTNESS = {"allow": 0, "defer": 1, "ask": 2, "secret": 3, "deny": 3}


class _FixedParts(NamedTuple):
    """The parts of a pattern that can show it to have no access in common with another."""

    start: str
    end: str = ""  # of a path
    exact: str | None = None  # the one text that it matches, if there is only one


@dataclass(frozen=True)
class _WrittenRule:
    """A rule as it is written. Each is compared with every other, so what that takes is worked out once."""

    surface: str
    pattern: str
    written: Any
    is_new: bool = False

    @cached_property
    def strictness(self) -> int:
        return _strictness(self.written)

    @cached_property
    def is_catch_all(self) -> bool:
        return is_catch_all(self.pattern)

    @cached_property
    def wildcard(self) -> Wildcard:
        return Wildcard(self.pattern)

    @cached_property
    def as_text(self) -> _FixedParts:
        text = " ".join(self.pattern.lower().split())
        return _FixedParts(_start(text), exact=None if is_wild(text) or " -" in text else text)

    @cached_property
    def as_path(self) -> _FixedParts:
        path = re.sub(r"^(?:\./|~|\$home|(?=[^/*]))", "*", " ".join(self.pattern.lower().split()))
        return _FixedParts(_start(path), "" if path.endswith("*") else re.split(r"[*?]", path)[-1])

    def __str__(self) -> str:
        return f"{self.surface} > {self.pattern} ({_word(self.written)})"


def merge(text: str, addition: Mapping[str, Any], notes: list[str]) -> str:
    """`text` must be a valid policy. Where two rules disagree, `notes` says which one holds."""
    editor = _PolicyEditor(text, notes)
    own = json_text.load(text)
    if "extends" in addition and "extends" not in own:
        notes.append('Your file extends no preset, and still does not. Add "extends": "starter" for its rules')
    if addition.get("ignoreCase") and not own.get("ignoreCase"):
        editor.replace([], "ignoreCase", True)
    editor.merge_block([], addition, {})
    for agent, block in addition.get("agents", {}).items():
        editor.merge_block(["agents", agent], block, own.get("permission", {}))
    return editor.text


class _PolicyEditor:
    def __init__(self, text: str, notes: list[str]) -> None:
        self.text, self._notes = text, notes

    def merge_block(self, path: list[PathStep], block: Mapping[str, Any], inherited: Mapping[str, Any]) -> None:
        """`inherited` holds the file's rules that come before the block's."""
        for effect, written in block.get("effects", {}).items():
            self.replace([*path, "effects"], effect, written)
        path = [*path, "permission"]
        own, earlier = _all_entries(self._at(path)), _all_entries(inherited)
        for surface, value in block.get("permission", {}).items():
            if surface == "*":
                self._merge_fallback(path, value, inherited.get("*"))
            else:
                self._merge_surface(path, _entries(surface, value, is_new=True), own, earlier)

    def replace(self, path: list[PathStep], key: str, value: Any) -> None:
        if key in self._at(path):
            self.text = json_text.remove(self.text, [*path, key])
        self._make(path)
        self.text = json_text.append(self.text, path, value, key)

    def _merge_fallback(self, path: list[PathStep], written: Any, inherited: Any) -> None:
        own = self._at(path).get("*", inherited)
        if _is_conditional(own):
            self._notes.append(f"* ({_word(written)}): not added: your own fallback has conditions")
        elif _strictness(written) > _strictness(own or "defer"):
            self.replace(path, "*", written)
        elif written != own:
            self._notes.append(f"* ({_word(written)}): not added: your own fallback stays")

    def _merge_surface(
        self, path: list[PathStep], added: list[_WrittenRule], own: list[_WrittenRule], inherited: list[_WrittenRule]
    ) -> None:
        if not added:
            return
        surface = added[0].surface
        sharing = {name for name in {each.surface for each in [*own, *inherited]} if _share_accesses(name, surface)}
        related = [each for each in own if each.surface in sharing]
        start = next((at for at, each in enumerate(related) if each.surface == surface), len(related))
        before = [each for each in related if each.surface == surface]
        above = [each for each in inherited if each.surface in sharing] + related[:start]
        below = related[start + len(before) :]
        rules = list(before)
        for entry in added:
            self._place(entry, rules, above)
        self._note_overridden(added, [*rules, *below])
        if any(each.is_catch_all and each.strictness for each in added):
            effects = self._at([*path[:-1], "effects"])
            if allowed := [effect for effect, written in effects.items() if not _strictness(written)]:
                self._notes.append(f"{surface} > *: your own allow for the effect {' and '.join(allowed)} still wins")
        self._write([*path, surface], before, rules)

    def _note_overridden(self, added: list[_WrittenRule], rules: list[_WrittenRule]) -> None:
        places = {each.pattern: at for at, each in reversed(list(enumerate(rules)))}
        order = {(each.pattern, each.strictness): at for at, each in enumerate(added)}
        for number, entry in enumerate(added):
            later = rules[places.get(entry.pattern, len(rules)) + 1 :] if entry.strictness else []
            looser = [
                each
                for each in later
                if each.strictness < entry.strictness
                and order.get((each.pattern, each.strictness), -1) < number  # else it is the rule's own exception
                and _overlap(each, entry)
            ]
            if looser:
                more = f", as do {len(looser) - 1} more" if looser[1:] else ""
                self._notes.append(f"{entry}: where both match, {looser[0]} wins{more}")

    def _place(self, entry: _WrittenRule, rules: list[_WrittenRule], above: list[_WrittenRule]) -> None:
        """Put a rule as early as it can be and still decide, so that the stricter rules after it keep their say."""
        twin = next((each for each in rules if each.pattern == entry.pattern), None)
        if twin and _is_conditional(twin.written):
            self._tighten(twin, entry, rules)
            return
        if twin:
            if twin.strictness > entry.strictness:
                self._notes.append(f"{entry}: not added: your own {twin} is stricter")
            if twin.strictness >= entry.strictness:
                return
            self._notes.append(f"{entry}: replaces your own {twin}")
            rules.remove(twin)
            entry = replace(entry, is_new=False)  # no added exception may lift what the twin held
        if entry.is_catch_all and not entry.strictness and entry.surface.partition("_")[0] == "path":
            self._notes.append(f"{entry}: not added: it would only cancel a preset's rules on secret files")
            return
        at = 0 if entry.is_catch_all else _earliest_place(entry, rules)
        stricter = _lifted_by(entry, [*above, *rules[:at]])
        taken = {each.pattern for each in rules[:at]} | {entry.pattern}
        if not any(each.pattern in taken or each.is_catch_all for each in stricter):
            # Those stand under another surface or block, so they can be said again after it.
            said = {each.pattern for each in rules}
            again = [_WrittenRule(entry.surface, each.pattern, _plain(each.written)) for each in stricter]
            rules[at:at] = [entry, *{each.pattern: each for each in again if each.pattern not in said}.values()]
        elif entry.strictness and not entry.is_catch_all:
            rules.insert(at, replace(entry, written="deny"))
            self._notes.append(f"{entry}: added as a deny, since it would lift part of your own {stricter[-1]}")
        else:
            self._notes.append(f"{entry}: not added: it would lift part of your own {stricter[-1]}")

    def _tighten(self, twin: _WrittenRule, entry: _WrittenRule, rules: list[_WrittenRule]) -> None:
        """Put a rule ahead of a list with conditions, of which only those that are as strict keep their say."""
        own = each_rule(twin.written)
        kept = [each for each in own if _strictness(each) >= entry.strictness]
        if not entry.strictness:
            self._notes.append(f"{entry}: not added: your own rule there has conditions")
        elif kept != own or _is_conditional(own[0]):
            self._notes.append(f"{entry}: put ahead of your own rule's conditions, and replaces the milder ones")
            rules[rules.index(twin)] = replace(twin, written=[entry.written, *kept])

    def _write(self, path: list[PathStep], before: list[_WrittenRule], after: list[_WrittenRule]) -> None:
        if before == after:
            return
        written = self._at(path[:-1]).get(str(path[-1]))
        if written is not None and not holds_patterns(written):
            self.text = json_text.nest(self.text, path, "*")
        self._make(path)
        kept = {each.pattern for each in before if each in after}
        for each in before:
            if each.pattern not in kept:
                self.text = json_text.remove(self.text, [*path, each.pattern])
        waiting: dict[str, Any] = {}
        for each in after:
            if each.pattern in kept:
                self.text, waiting = json_text.insert(self.text, path, waiting, each.pattern), {}
            else:
                waiting[each.pattern] = each.written
        self.text = json_text.insert(self.text, path, waiting, None)

    def _at(self, path: list[PathStep]) -> dict[str, Any]:
        data: dict[str, Any] = json_text.load(self.text)
        for step in path:
            data = data.get(str(step), {})
        return data

    def _make(self, path: list[PathStep]) -> None:
        for depth, step in enumerate(path):
            if step not in self._at(path[:depth]):
                self.text = json_text.append(self.text, path[:depth], {}, str(step))


def _entries(surface: str, value: Any, *, is_new: bool = False) -> list[_WrittenRule]:
    rules = value if holds_patterns(value) else {"*": value}
    return [_WrittenRule(surface, pattern, written, is_new) for pattern, written in rules.items()]


def _all_entries(permission: Mapping[str, Any]) -> list[_WrittenRule]:
    return [entry for name, value in permission.items() if name != "*" for entry in _entries(name, value)]


def _word(written: Any) -> str:
    """Of a list, the strictest."""
    words = (str(each["action"] if isinstance(each, dict) else each).strip().lower() for each in each_rule(written))
    return max(words, key=_STRICTNESS.__getitem__)


def _is_conditional(written: Any) -> bool:
    return any(isinstance(each, dict) and "when" in each for each in each_rule(written))


def _strictness(written: Any) -> int:
    return _STRICTNESS[_word(written)]


def _plain(written: Any) -> Any:
    return "deny" if _word(written) == "secret" else written


def _earliest_place(entry: _WrittenRule, rules: list[_WrittenRule]) -> int:
    """After the catch-all and each rule that gives way to it. Added rules that are alike keep their order."""
    strictness, place = entry.strictness, 0
    for at, other in enumerate(rules):
        if other.is_new and other.written == entry.written and at == place:
            place += 1
        elif other.is_catch_all or (
            (other.strictness < strictness or (other.is_new and other.written != entry.written))
            and _overlap(entry, other)
        ):
            place = at + 1
    return place


def _lifted_by(entry: _WrittenRule, earlier: list[_WrittenRule]) -> list[_WrittenRule]:
    """The file's stricter rules that it would override. Those ahead of an allow that covers it are lifted already."""
    # An allow is meant as an exception to a catch-all. So is an ask that only narrows one of the file's own allows.
    is_exception = not (entry.is_catch_all or entry.strictness)
    lifted: list[_WrittenRule] = []
    for other in earlier:
        if other.strictness > entry.strictness:
            if not (other.is_new or (other.is_catch_all and is_exception)) and _overlap(entry, other):
                lifted.append(other)
        elif lifted and not other.strictness and other.wildcard.matches(entry.pattern):
            lifted = lifted if _is_conditional(other.written) else []
    return lifted


def _share_accesses(one: str, other: str) -> bool:
    one, other = (hosts.surfaces().get(name, name) for name in (one.strip().lower(), other.strip().lower()))
    return any(Wildcard(a).matches(b) or DIRECTED.get(b) == a for a, b in ((one, other), (other, one)))


def _overlap(one: _WrittenRule, other: _WrittenRule) -> bool:
    """Whether some access may match both. In doubt it may."""
    first, second = (one.as_path, other.as_path) if one.surface in PATH_SURFACES else (one.as_text, other.as_text)
    if first.exact is not None and second.exact is not None:
        return first.exact == second.exact
    ends_agree = first.end.endswith(second.end) or second.end.endswith(first.end)
    return ends_agree and (first.start.startswith(second.start) or second.start.startswith(first.start))


def _start(pattern: str) -> str:
    """An ask or a deny matches a command's options wherever they stand."""
    return fixed_start(pattern.removesuffix(" *")).partition(" -")[0]
