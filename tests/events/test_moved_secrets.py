"""A secret is hidden in every place of a call's records, also where no name says that it is one."""

import json

import pytest

from permission_system import Answer, PermissionSystem, Policy
from permission_system.events.audit import read_entries
from permission_system.events.masking import mask_json
from permission_system.testing import EventRecorder

SECRET = "Zx81kQw93mPl" * 3
LOGIN = {"password": SECRET, "memo": ""}


@pytest.mark.parametrize(
    ("tool", "input", "options", "edit"),
    [
        ("login", LOGIN | {"memo": f"it is {SECRET}"}, {}, None),
        ("bash", {"command": f"TOKEN={SECRET} deploy", "description": f"Deploy with {SECRET}"}, {}, None),
        ("login", LOGIN, {"metadata": {"step": [f"use {SECRET}"]}}, None),
        ("login", LOGIN, {}, {"password": "", "memo": SECRET}),
        ("bash", {"command": f"TOKEN={SECRET} deploy"}, {}, {"command": f"deploy {SECRET}"}),
    ],
)
def test_no_event_log_or_history_has_it(tool, input, options, edit):
    with PermissionSystem(Policy.from_dict({})) as system:
        events = EventRecorder(system)
        with system.session(ui=lambda prompt: Answer.allow(input=edit)) as session:
            assert session.authorize(tool, input, can_edit=True, **options)
        system.events.flush(60)
        told = [event for channel in set(events.channels()) for event in events.on(channel)]
        records = [json.dumps(each.to_wire()) for each in (*told, *read_entries(), *system.inbox.history().items)]
    assert [each for each in records if SECRET in each] == []


def test_a_made_up_password_hides_no_command_from_the_approver():
    assert mask_json({"password": "a2b3c4d5e6", "command": "a2b3c4d5e6"})["command"] == "a2b3c4d5e6"
    assert mask_json({"password": "DROP TABLE t1", "query": "DROP TABLE t1"})["query"] == "DROP TABLE t1"
