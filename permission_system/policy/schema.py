"""The shape of a policy file. It checks files, and the JSON Schema for editors is generated from it.

These are pydantic's core schemas rather than model classes, which would double the time `check` takes to start.
"""

import json
from typing import Any

from pydantic_core import ErrorDetails, SchemaValidator, ValidationError, core_schema
from pydantic_core.core_schema import CoreSchema, TypedDictField

from permission_system.policy.effects import EFFECTS, in_plain_words
from permission_system.policy.rules import holds_patterns
from permission_system.policy.verdict import PolicyError

_ERRORS_SHOWN = 5
_LONGEST_CONDITION = 4000
_MOST_APPROVERS = 5
_OTHER_PRODUCTS = {"permissions", "agent", "provider", "tools", "mcp", "model"}
_FORMS = ("<action>", "<object>", "<conditional>", "<list>", "<rule>", "<patterns>", "<preset>", "<presets>")
"""The names of alternatives, which show in the place of an error but are no keys."""


def _field(schema: CoreSchema, description: str, *, required: bool = False) -> TypedDictField:
    metadata = {"pydantic_js_updates": {"description": description}}
    return core_schema.typed_dict_field(schema, required=required, metadata=metadata)


def _object(fields: dict[str, TypedDictField]) -> CoreSchema:
    return core_schema.typed_dict_schema(fields, extra_behavior="forbid")


def _map(values: CoreSchema) -> CoreSchema:
    return core_schema.dict_schema(core_schema.str_schema(), values)


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _word(*choices: str) -> CoreSchema:
    return core_schema.no_info_before_validator_function(_lower, core_schema.literal_schema(list(choices)))


_FLAG = core_schema.bool_schema(strict=True)
_POSITIVE = core_schema.int_schema(ge=1, strict=True)
_NAME = core_schema.str_schema(min_length=1)
_NAMES = core_schema.list_schema(_NAME)

_RULE_KEYS = {
    "action": _field(_word("ask", "deny"), "Only an ask or a deny takes this form.", required=True),
    "reason": _field(core_schema.nullable_schema(core_schema.str_schema(max_length=500)), "Shown with the verdict."),
    "always": _field(_FLAG, "Ask every time: no grant lifts this rule."),
    "approvers": _field(
        core_schema.int_schema(ge=1, le=_MOST_APPROVERS, strict=True),
        "How many different people must allow the call. With more than one, nothing else lifts this rule. Default: 1.",
    ),
    "when": _field(
        core_schema.str_schema(max_length=_LONGEST_CONDITION),
        "A condition in CEL over `input`, `agent`, `tenant`, `metadata` and `facts`, such as `input.amount > 100`.",
    ),
}


def _rule(*actions: str) -> CoreSchema:
    """A word, an object, or a list of them."""
    any_action = _field(_word(*actions), "What happens to a call that the rule matches.", required=True)
    word, conditional = _word(*actions), _object(_RULE_KEYS | {"action": any_action})
    listed = core_schema.tagged_union_schema(
        {"<action>": word, "<conditional>": conditional},
        lambda value: "<conditional>" if isinstance(value, dict) else "<action>",
    )
    forms = {"<action>": word, "<object>": _object(_RULE_KEYS), "<conditional>": conditional}
    return core_schema.tagged_union_schema(forms | {"<list>": core_schema.list_schema(listed, min_length=1)}, _form_of)


def _form_of(value: Any) -> str:
    if isinstance(value, dict):
        return "<conditional>" if "when" in value else "<object>"
    return "<list>" if isinstance(value, list) else "<action>"


_RULE = _rule("allow", "ask", "deny", "defer", "secret")
_EFFECTS: dict[str, TypedDictField] = {
    effect: _field(_rule("allow", "ask", "deny", "defer"), f"A call that {in_plain_words(effect)}.")
    for effect in EFFECTS
    if effect != "unknown"
}
_PRESET = core_schema.no_info_before_validator_function(_lower, _NAME)
_EXTENDS = core_schema.tagged_union_schema(
    {"<preset>": _PRESET, "<presets>": core_schema.list_schema(_PRESET)},
    lambda value: "<presets>" if isinstance(value, list) else "<preset>",
)
_SURFACE = core_schema.tagged_union_schema(
    {"<rule>": _RULE, "<patterns>": _map(_RULE)}, lambda value: "<patterns>" if holds_patterns(value) else "<rule>"
)
_BLOCK = {
    "permission": _field(
        _map(_SURFACE),
        "A surface (a tool, `bash`, `mcp`, `skill`, `path`, `external_directory`) maps to an action, or to patterns "
        "with actions. The last matching rule wins. The key `*` is the fallback.",
    ),
    "effects": _field(_object(_EFFECTS), "Rules on what a call does. They decide where no pattern matches."),
}
_SHELL_TOOL = {
    "commandArgument": _field(_NAME, "The argument that holds the command.", required=True),
    "workdirArgument": _field(_NAME, "The argument that holds the working directory."),
}
_DISPLAY_ONLY = (
    "debugLog doublePressToConfirm toolInputPreviewMaxLength toolTextSummaryMaxLength promptMaxRows "
    "promptFieldMaxWidth reviewLogFieldMaxWidth promptNotifications permissionDialogKeys"
)
_TOP = {
    "$schema": _field(core_schema.str_schema(), "Where an editor finds this schema."),
    "extends": _field(
        _EXTENDS, "The presets whose rules come before this file's: starter, develop, strict or a plugin's."
    ),
    **_BLOCK,
    "agents": _field(_map(_object(_BLOCK)), "Rules that follow all others when the named agent makes the call."),
    "ignoreCase": _field(_FLAG, "Ask and deny rules on paths ignore letter case on every file system. Default: false."),
    "yoloMode": _field(_FLAG, "Turn every ask into allow, except the built-in self-protection. Default: false."),
    "permissionReviewLog": _field(_FLAG, "Append each decision to the audit log. Default: true."),
    "authorizerChain": _field(_NAMES, "Authorizer plugins consulted, in order, before a person."),
    "promptTimeoutMs": _field(_POSITIVE, "How long a prompt waits outside your own terminal. Default: 600000."),
    "forwardingTimeoutMs": _field(_POSITIVE, "How long a subagent waits for its parent. Default: 600000."),
    "piInfrastructureReadPaths": _field(_NAMES, "Folders outside the project that reading tools may use."),
    "shellTools": _field(_map(_object(_SHELL_TOOL)), "Further tools that run a shell command, judged as `bash`."),
    **dict.fromkeys(_DISPLAY_ONLY.split(), _field(core_schema.any_schema(), "From pi-permission-system; no effect.")),
}
_POLICY = _object(_TOP)
_VALIDATOR = SchemaValidator(_POLICY)


def validate(data: Any, name: str) -> dict[str, Any]:
    """The data with its words in lower case. Raises PolicyError, whose every line starts with `name`."""
    try:
        checked: dict[str, Any] = _VALIDATOR.validate_python(data)
    except ValidationError as error:
        raise PolicyError("\n".join(f"{name}: {_problem(each)}" for each in error.errors()[:_ERRORS_SHOWN])) from None
    return checked


def json_schema() -> dict[str, Any]:
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> dict[str, Any]:
            return {"anyOf": [self.generate_inner(choice) for choice in schema["choices"].values()]}

    head = {"$schema": Generator.schema_dialect, "title": "A permission-system policy"}
    return head | Generator().generate(_POLICY) | {"allowComments": True, "allowTrailingCommas": True}


def _problem(error: ErrorDetails) -> str:
    steps = [step for step in error["loc"] if step not in _FORMS]
    keys = list(map(str, steps))
    where = " > ".join(f"item {step + 1}" if isinstance(step, int) else _quote(step) for step in steps)
    where = where or "the top level"
    found = _quote(error["input"])[:60]
    match error["type"]:
        case "extra_forbidden":
            return f"{where} is not a known key. {_fix_for_key(keys)}"
        case "literal_error" if "<object>" in error["loc"]:
            return f'{where} is {found}. Only "ask" and "deny" take this form; write any other without the braces.'
        case "literal_error":
            return f'{where} is {found}. Write "allow", "ask" or "deny".'
        case "missing":
            return f"{where} is missing. Add it."
        case "dict_type":
            return f"{where} is {found}. Write an object, in braces."
        case _:
            return f"{where} is {found}. {error['msg']}."


def _fix_for_key(keys: list[str]) -> str:
    from difflib import get_close_matches

    known = list(_TOP) if len(keys) == 1 else [*_BLOCK, *_RULE_KEYS, *_EFFECTS, *_SHELL_TOOL]
    close = get_close_matches(keys[-1], known, 1)
    if not close and keys[-2:-1] == ["effects"]:
        return f"The effects are {', '.join(_EFFECTS)}."
    fix = f"Did you mean {_quote(close[0])}?" if close else 'Remove it, or move it under "permission".'
    if len(keys) == 1 and keys[0] in _OTHER_PRODUCTS:
        return f"{fix} For a Claude Code or opencode file, run `permission-system import`."
    return fix


def _quote(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=repr)
