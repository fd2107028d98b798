"""Questions and MCP schemas as form fields, so that one dialog and one set of options fill in all three."""

from collections.abc import Mapping, Sequence
from typing import Any

from permission_system.inbox.field_checks import read_number
from permission_system.inbox.form_models import FormField, form_of_json_schema
from permission_system.inbox.models import AskQuestion, McpQuestion

_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


def ask_fields(question: AskQuestion) -> list[FormField]:
    return [
        FormField(
            key=item.id,
            label=item.text,
            kind="input" if not item.options else "multiselect" if item.multi else "select",
            options=item.options,
            required=True,
        )
        for item in question.questions
    ]


def ask_answers(question: AskQuestion, values: Mapping[str, Any]) -> dict[str, Any]:
    """Text that is one of a question's options selects it."""
    options = {item.id: item.options for item in question.questions}
    return {key: [value] if value in options.get(key, ()) else value for key, value in values.items()}


def mcp_fields(question: McpQuestion) -> list[FormField] | None:
    """None if the schema is more than a flat form, so that its content must be given as JSON."""
    try:
        return [
            FormField.model_validate(each) for each in form_of_json_schema(question.requested_schema or {})["fields"]
        ]
    except (ValueError, LookupError, AttributeError, TypeError):
        return None


def mcp_content(question: McpQuestion, values: Mapping[str, Any]) -> dict[str, Any]:
    """A form holds numbers as text. One that does not parse stays text, for the schema to object to."""
    content = dict(values)
    for key, part in (question.requested_schema or {}).get("properties", {}).items():
        if isinstance(content.get(key), str) and _is_numeric(part):
            content[key] = read_number(content[key])
    return content


def read_values(fields: Sequence[FormField], settings: Sequence[str]) -> dict[str, Any]:
    """From KEY=VALUE texts. A key is repeated for each choice of a multiselect."""
    kinds = {field.key: field.kind for field in fields}
    values: dict[str, Any] = {}
    for key, equals, text in (setting.partition("=") for setting in settings):
        if not equals:
            raise ValueError("give each as KEY=VALUE")
        if key not in kinds:
            raise ValueError(f"there is no field {key[:100]!r}, only: {', '.join(kinds) or 'none'}")
        if kinds[key] == "multiselect":
            values.setdefault(key, []).extend([text] if text else [])
        elif key in values:
            raise ValueError(f"{key} takes one value")
        else:
            values[key] = _TRUTHS.get(text.lower(), text) if kinds[key] == "confirm" else text
    return values


def _is_numeric(part: Any) -> bool:
    types = {str(each.get("type")) for each in (part, *part.get("anyOf", ()))} if isinstance(part, dict) else set()
    return bool(types & {"integer", "number"}) and "string" not in types
