"""The JSON Schemas in docs/schemas match the models. To write them again: python tests/forwarding/test_schemas.py"""

import json
import re
from pathlib import Path
from typing import Annotated

import jsonschema
import pytest
from pydantic import Field, create_model

from permission_forwarding.models import ForwardedRequest, ForwardedResponse, TurnFile
from permission_system.gate.forwarded_forms import ForwardedForm
from permission_system.inbox import models
from permission_system.inbox.form_models import FormValue
from permission_system.policy.grants import Asked

DOCS = Path(__file__).parents[2] / "docs"

QUESTION = models.AskQuestion | models.PlanQuestion | models.RecoveryQuestion | models.McpQuestion
ANSWER = models.AskAnswer | models.PlanAnswer | models.RecoveryAnswer | models.McpAnswer


def schema_of(model, **parts):
    """The protocol's package passes these parts on as plain JSON; here they get the types that the gate reads."""
    fields = {name: (kind | None, None) for name, kind in parts.items()}
    whole = create_model(model.__name__, __base__=model, __doc__=model.__doc__, **fields).model_json_schema()
    for part in whole.get("$defs", {}).values():
        part.pop("description", None)  # written for Python's readers
        if "const" in part.get("properties", {}).get("kind", {}):
            part["required"] = ["kind", *part["required"]]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **whole}


def schemas():
    question, answer = (Annotated[kind, Field(discriminator="kind")] for kind in (QUESTION, ANSWER))
    return {
        "request": schema_of(ForwardedRequest, asks=tuple[Asked, ...], question=question, form=ForwardedForm),
        "response": schema_of(ForwardedResponse, answer=answer, values=dict[str, FormValue]),
        "turn": schema_of(TurnFile),
    }


def path_of(name):
    return DOCS / "schemas" / f"{name}.schema.json"


def published(name):
    return json.loads(path_of(name).read_text())


@pytest.mark.parametrize("name", ["request", "response", "turn"])
def test_the_published_schema_matches_the_model(name):
    assert published(name) == schemas()[name], __doc__


@pytest.mark.parametrize("name", ["request", "response", "turn"])
def test_the_manual_names_every_field(name):
    manual = (DOCS / "forwarding.md").read_text()
    assert [field for field in published(name)["properties"] if f"`{field}`" not in manual] == []


def test_the_manuals_examples_fit_the_schemas():
    request, response = re.findall(r"```json\n(.*?)```", (DOCS / "forwarding.md").read_text(), re.DOTALL)
    jsonschema.validate(json.loads(request), published("request"))
    jsonschema.validate(json.loads(response), published("response"))


if __name__ == "__main__":
    for name, schema in schemas().items():
        path_of(name).write_text(json.dumps(schema, indent=2) + "\n")
