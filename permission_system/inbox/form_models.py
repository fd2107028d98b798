"""Forms as plugins describe them and clients see them, and their checks, which raise ValueError. A form is data."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, StrictBool, StrictStr

from permission_hookspecs.events import FormIdentity, FormState, Why, WireModel
from permission_system.events.masking import mask, mask_json
from permission_system.ledger.models import StrictModel

MAX_FIELDS = 100
MAX_FORM = 256 * 1024  # characters of JSON, for a form and for a submission

FormValue = StrictBool | StrictStr | list[StrictStr]


class FormField(StrictModel):
    """One field of a form. Its value is a bool (`confirm`), text (`input`, `select`) or a list (`multiselect`)."""

    key: str
    label: str = ""
    kind: Literal["confirm", "input", "select", "multiselect"] = "input"
    options: tuple[str, ...] = ()
    default: FormValue | None = None
    required: bool = False


class FormSchema(StrictModel):
    """A form as a plugin describes it to `publish_form`."""

    title: str = ""
    message: str = ""
    fields: tuple[FormField, ...]


class Form(WireModel):
    """A published form as people see it, with secrets masked. Submit to it by its `identity`."""

    identity: FormIdentity
    title: str
    message: str
    fields: tuple[FormField, ...]
    agent: str | None
    project: str | None
    blocking: bool  # its plugin waits for it
    created: float
    expires: float | None
    state: FormState = "open"


class Reply(WireModel):
    """A plugin's reply to a form's submission. `on_submit` returns one if True or False does not say enough."""

    accepted: bool
    message: str | None = None


class Submission(WireModel):
    """What came of submitting a form. After `declined` it is open again; `submitting` means no reply yet."""

    state: Literal["submitting", "accepted", "declined", "failed"]
    accepted: bool
    message: str | None = None


class FormOutcome(WireModel):
    """How a form ended. Only an accepted one has values, so a dismissal differs from an empty submission."""

    state: FormState
    values: Any = None
    by: str | None = None
    why: Why | None = None


Description = FormSchema | Mapping[str, Any] | Sequence[FormField | Mapping[str, Any]] | type[BaseModel]


def read_schema(description: Description) -> FormSchema:
    """From a whole schema, a list of fields or a pydantic model."""
    if isinstance(description, type) and issubclass(description, BaseModel):
        description = form_of_json_schema(description.model_json_schema())
    schema = FormSchema.model_validate({"fields": description} if isinstance(description, Sequence) else description)
    if len(schema.fields) > MAX_FIELDS or len(schema.model_dump_json()) > MAX_FORM:
        raise ValueError(f"a form has at most {MAX_FIELDS} fields and {MAX_FORM:,} characters")
    if len({field.key for field in schema.fields if field.key}) < len(schema.fields):
        raise ValueError("every field needs a key of its own")
    for field in schema.fields:
        if bool(field.options) != field.kind.endswith("select") or len(set(field.options)) < len(field.options):
            raise ValueError(f"{field.key}: select and multiselect, and only they, need options that differ")
        if field.default is not None:
            _check_value(field, field.default)
    return schema


def check_values(fields: Sequence[FormField], values: Mapping[str, Any]) -> None:
    if unknown := values.keys() - {field.key for field in fields}:
        raise ValueError(f"there is no field {min(map(str, unknown))[:100]!r}")
    for field in fields:
        if field.key in values:
            _check_value(field, values[field.key])
        if field.required and values.get(field.key, field.default) in (None, "", []):
            raise ValueError(f"{field.key} is required")


def shown(field: FormField) -> FormField:
    """The field with its secrets masked. A secret default is left out: shown masked, it would be sent back masked."""
    options = [
        option if (masked := mask(option)) == option else f"{masked} ({number})"
        for number, option in enumerate(field.options, 1)
    ]
    changes: dict[str, Any] = {"label": mask(field.label or field.key), "options": tuple(options)}
    if field.default and [*mask_json({field.key: field.default}).values()] != [field.default]:
        changes |= {"default": None, "required": False}
    return field.model_copy(update=changes)


def exact_values(fields: Sequence[FormField], submitted: Mapping[str, Any]) -> dict[str, Any]:
    """What the plugin gets: defaults filled in, and masked options restored."""
    values: dict[str, Any] = {}
    for field in fields:
        exact = dict(zip(shown(field).options, field.options, strict=True))
        if field.key in submitted:
            value = submitted[field.key]
            values[field.key] = [exact[each] for each in value] if isinstance(value, list) else exact.get(value, value)
        elif field.default is not None:
            values[field.key] = field.default
    return values


def _check_value(field: FormField, value: Any) -> None:
    match field.kind:
        case "confirm" if not isinstance(value, bool):
            raise ValueError(f"{field.key} must be true or false")
        case "input" if not isinstance(value, str):
            raise ValueError(f"{field.key} must be text")
        case "select" if value not in field.options:
            raise ValueError(f"{field.key} must be one of its options")
        case "multiselect" if not isinstance(value, list) or len(value) != sum(o in value for o in field.options):
            raise ValueError(f"{field.key} must be a list of its options, each at most once")


def form_of_json_schema(model: dict[str, Any]) -> dict[str, Any]:
    def resolved(part: dict[str, Any]) -> dict[str, Any]:
        if len(present := [each for each in part.get("anyOf", ()) if each.get("type") != "null"]) == 1:
            part = {**present[0], **part}
        target = model["$defs"][part["$ref"].rpartition("/")[2]] if "$ref" in part else {}
        return {**target, "title": "", "description": "", **part}

    fields = []
    for key, written in model.get("properties", {}).items():
        part = resolved(written)
        kind, options = _kind(key, part, resolved(part.get("items", {})))
        default = part.get("default")
        fields.append(
            {
                "key": key,
                "label": part["description"] or part["title"] or key.replace("_", " ").title(),
                "kind": kind,
                "options": options,
                "default": str(default) if kind == "input" and default is not None else default,
                "required": key in model.get("required", ()),
            }
        )
    return {"title": model.get("title", ""), "message": model.get("description", ""), "fields": fields}


def _kind(key: str, part: dict[str, Any], items: dict[str, Any]) -> tuple[str, list[str]]:
    match part:
        case {"type": "string", "enum": options}:
            return "select", options
        case {"type": "string", "const": option}:
            return "select", [option]
        case {"type": "array"} if "enum" in items:
            return "multiselect", items["enum"]
        case {"type": "boolean"}:
            return "confirm", []
        case {"type": "string" | "integer" | "number"}:
            return "input", []
    raise ValueError(f"{key} must be a bool, text, a number, a choice of texts or a list of such choices")
