"""Forms as plugins describe them and clients see them, and their checks. A form is data."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field, StrictBool, StrictStr, ValidationError

from permission_hookspecs.events import FormIdentity, FormState, Why, WireModel
from permission_hookspecs.tenants import tenant_field
from permission_system.events.masking import mask, mask_json
from permission_system.inbox.field_checks import faults_of, read_number, refuse_faults
from permission_system.ledger.models import StrictModel

MAX_FIELDS = 100
MAX_FORM = 256 * 1024  # characters of JSON, for a form and for a submission

FormValue = StrictBool | StrictStr | list[StrictStr]


class FieldLimits(WireModel):
    """Limits on the value of a form's field, named as in JSON Schema. A number is still submitted as text."""

    type: Literal["integer", "number"] | None = None
    format: str | None = None
    minimum: int | float | None = None
    maximum: int | float | None = None
    exclusive_minimum: int | float | None = None
    exclusive_maximum: int | float | None = None
    min_length: int | None = None
    max_length: int | None = None
    min_items: int | None = None
    max_items: int | None = None


class FormField(StrictModel):
    """One field of a form. `key` names its value in a submission, and `label` is what the person sees.

    Its `kind` decides the type of the value: a bool for `confirm`, text for `input` and `select`, and a list of
    `options` for `multiselect`.
    """

    key: str
    label: str = ""
    kind: Literal["confirm", "input", "select", "multiselect"] = "input"
    options: tuple[str, ...] = ()
    default: FormValue | None = None
    required: bool = False
    limits: FieldLimits | None = Field(None, exclude_if=operator.not_)


class FormSchema(StrictModel):
    """The description of a form, which a plugin passes to `Session.publish_form`."""

    title: str = ""
    message: str = ""
    fields: tuple[FormField, ...]


class Form(WireModel):
    """A form that a plugin has published, with secrets masked. To fill it in, pass its `identity` to `Forms.submit`."""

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
    tenant: str | None = tenant_field()


class Reply(WireModel):
    """A plugin's reply to a submitted form.

    Return one from `on_submit` instead of True or False to add a `message`, or to say which `fields` are wrong.
    """

    accepted: bool
    message: str | None = None
    fields: dict[str, str] = Field({})  # a sentence for the key of each field that is wrong


class Submission(WireModel):
    """The result of submitting a form.

    `state` is `accepted`, `declined` (the form is open again), `failed` (the plugin raised an error), or `submitting`
    (the plugin has not replied yet).
    """

    state: Literal["submitting", "accepted", "declined", "failed"]
    accepted: bool
    message: str | None = None
    fields: dict[str, str] = Field({}, exclude_if=operator.not_)  # as in the plugin's `Reply`


class FormOutcome(WireModel):
    """How a form ended. `values` is None unless it was accepted, so a dismissal differs from an empty submission."""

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
        if field.default is not None and (fault := _wrong_kind(field, field.default)):
            raise ValueError(f"{field.key} {fault}")
    return schema


def check_values(fields: Sequence[FormField], values: Mapping[str, Any]) -> None:
    if unknown := values.keys() - {field.key for field in fields}:
        raise ValueError(f"there is no field {min(map(str, unknown))[:100]!r}")
    faults = {}
    for field in fields:
        value = values.get(field.key, field.default)
        if field.required and value in (None, "", []):
            faults[field.key] = "is required"
        elif field.key in values and not _is_cleared(field, value) and (fault := _wrong_kind(field, value)):
            faults[field.key] = fault
    _refuse(fields, faults)


def within_limits(fields: Sequence[FormField], values: dict[str, Any], model: type[BaseModel] | None) -> Any:
    """The exact values, as an instance of the model if there is one. Raises a `Refusal` that names the wrong fields."""
    limits = {field.key: field.limits.model_dump(exclude_none=True) for field in fields if field.limits}
    given = {key: value for key, value in values.items() if value is not None}
    faults = faults_of({"properties": limits}, given) if limits else {}
    try:
        checked = model.model_validate(values) if model else values
    except ValidationError as error:
        for each in error.errors():
            key, why = str(each["loc"][0]) if each["loc"] else "", each["msg"].removeprefix("Value error, ")
            faults.setdefault(key, "is required" if key and key not in given else f"is not valid: {why}")
    _refuse(fields, faults)
    return checked


def _refuse(fields: Sequence[FormField], faults: Mapping[str, str]) -> None:
    refuse_faults("The values do not fit the form", faults, {field.key: field.label for field in fields})


def _is_cleared(field: FormField, value: Any) -> bool:
    """Empty text stands for no value in a field that cannot hold it."""
    if value != "" or "" in field.options:
        return False
    return field.kind == "select" or (field.kind == "input" and field.limits is not None and _needs_text(field.limits))


def _needs_text(limits: FieldLimits) -> bool:
    return bool(limits.type or limits.format or limits.min_length)


def _typed(field: FormField, value: Any) -> Any:
    return read_number(value) if field.limits and field.limits.type and isinstance(value, str) else value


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
    """What the plugin gets: defaults filled in, masked options restored, numbers read, None for what was cleared."""
    values: dict[str, Any] = {}
    for field in fields:
        exact = dict(zip(shown(field).options, field.options, strict=True))
        if _is_cleared(field, submitted.get(field.key)):
            values[field.key] = None
        elif field.key in submitted:
            value = _typed(field, submitted[field.key])
            values[field.key] = [exact[each] for each in value] if isinstance(value, list) else exact.get(value, value)
        elif field.default is not None:
            values[field.key] = _typed(field, field.default)
    return values


def _wrong_kind(field: FormField, value: Any) -> str | None:
    match field.kind:
        case "confirm" if not isinstance(value, bool):
            return "must be true or false"
        case "input" if not isinstance(value, str):
            return "must be text"
        case "select" if value not in field.options:
            return "must be one of its options"
        case "multiselect" if not isinstance(value, list) or len(value) != sum(o in value for o in field.options):
            return "must be a list of its options, each at most once"
    return None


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
                "limits": _limits(part),
            }
        )
    return {"title": model.get("title", ""), "message": model.get("description", ""), "fields": fields}


def _limits(part: dict[str, Any]) -> FieldLimits | None:
    """A model takes more spellings of an address or a time than JSON Schema does, so it checks those itself."""
    kept = {"type": ("integer", "number"), "format": ("email", "date", "password")}
    limits = FieldLimits.model_validate({key: item for key, item in part.items() if item in kept.get(key, [item])})
    return limits if limits.model_fields_set else None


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
        case {"type": "string" | "integer" | "number"} | {"anyOf": [{"type": "number"}, {"type": "string"}, *_]}:
            return "input", []  # the second is a Decimal
    raise ValueError(f"{key} must be a bool, text, a number, a choice of texts or a list of such choices")
