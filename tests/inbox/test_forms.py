import enum
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from permission_hookspecs.events import FormClosed, FormPublished
from permission_system.inbox.form_models import Reply
from permission_system.inbox.forms import Forms, publish_form
from support import eventually, owners
from support.ledgers import code_of, refused

FIELDS = [
    {"key": "name", "label": "Name", "kind": "input", "required": True},
    {"key": "sure", "kind": "confirm", "default": False},
    {"key": "where", "kind": "select", "options": ["test", "live"]},
    {"key": "parts", "kind": "multiselect", "options": ["api", "web"]},
]
VALUES = {"name": "v1"}


def publish(rig, on_submit=None, schema=FIELDS, surface="panel", **options):
    return publish_form(rig.owned, "deploy", surface, schema, on_submit=on_submit, **options)


class SlowPlugin:
    """Holds a submission until it is told to reply."""

    def __init__(self, rig, reply=True):
        self.calls, self._reply, self._release = [], reply, threading.Event()
        self.publication = publish(rig, self)
        threads = rig.enter_context(ThreadPoolExecutor(1))
        rig.callback(self._release.set)
        self._result = threads.submit(code_of, rig.forms.submit, self.publication.identity, VALUES, operation_id="op")
        eventually(lambda: self.calls)

    def __call__(self, values):
        self.calls.append(values)
        self._release.wait(30)
        return self._reply

    def finish(self):
        self._release.set()
        return self._result.result()


def test_submission_from_another_process_reaches_the_plugin_once_and_closes_the_form(rig):
    got, forms = [], rig.elsewhere(Forms)
    publication = publish(rig, got.append)
    assert forms.pending().items == (publication.form,)
    values = {"name": "v1", "where": "live", "parts": ["web"]}
    result = forms.submit(publication.identity, values, by="ada", operation_id="op")
    assert result.accepted
    assert forms.submit(publication.identity, values, operation_id="op") == result
    with refused("operation_conflict"):
        forms.submit(publication.identity, VALUES, operation_id="op")
    with refused("stale_form"):
        forms.submit(publication.identity, values)
    assert got == [values | {"sure": False}] == [publication.future.result(10).values]
    assert [(event.state, event.by) for event in rig.events(FormClosed)] == [("accepted", "ada")]
    assert rig.forms.pending().total == 0


def test_republishing_the_same_form_mints_a_new_instance_on_that_surface_only(rig):
    first, beside, second = (publish(rig, print, surface=surface) for surface in ("panel", "side", "panel"))
    assert first.form_instance_id != second.form_instance_id
    assert rig.forms.pending().items == (beside.form, second.form)
    assert first.future.result(0).why == "superseded"
    assert [type(event) for event in rig.announced] == [FormPublished, FormPublished, FormClosed, FormPublished]


def test_missing_or_outdated_identity_never_reaches_the_plugin(rig):
    got = []
    old, new = publish(rig, got.append), publish(rig, got.append)
    whole, before = new.identity.to_wire(), rig.dump()
    for identity in [
        old.identity,
        *({key: value for key, value in whole.items() if key != name} for name in whole),
        *(whole | {name: "9"} for name in ("surfaceId", "sessionId", "generation", "formInstanceId")),
    ]:
        with refused("stale_form"):
            rig.forms.submit(identity, VALUES)
        with refused("stale_form"):
            rig.forms.dismiss(identity)
    assert (got, rig.dump()) == ([], before)


def test_second_submission_during_the_first_is_in_progress(rig):
    plugin = SlowPlugin(rig)
    identity = plugin.publication.identity
    with refused("in_progress"):
        rig.forms.submit(identity, VALUES)
    with refused("in_progress"):
        rig.forms.dismiss(identity)
    assert rig.forms.submit(identity, VALUES, operation_id="op", wait=0).state == "submitting"
    assert plugin.finish().accepted
    assert len(plugin.calls) == 1


def test_declining_reopens_and_raising_closes(rig):
    replies = iter([False, Reply(accepted=False, message="Taken"), {"accepted": False}])

    async def on_submit(values):
        if (reply := next(replies, None)) is None:
            raise RuntimeError("bad token=abc123")
        return reply

    publication = publish(rig, on_submit)
    results = [rig.forms.submit(publication.identity, VALUES, operation_id=str(number)) for number in range(4)]
    assert [(result.state, result.message) for result in results] == [
        ("declined", None),
        ("declined", "Taken"),
        ("declined", None),
        ("failed", "RuntimeError: bad token=***"),
    ]
    assert rig.forms.submit(publication.identity, VALUES, operation_id="1") == results[1]
    assert publication.future.result(10).state == rig.forms.get(publication.form_instance_id).state == "failed"


@pytest.mark.parametrize("accepts", [True, False])
def test_reply_to_a_republished_form_neither_closes_nor_reopens_the_replacement(rig, accepts):
    plugin = SlowPlugin(rig, accepts)
    replacement = publish(rig, print)
    assert plugin.finish().accepted == accepts
    assert rig.forms.pending().items == (replacement.form,)
    assert not replacement.future.done()


def test_plugin_restarted_during_a_submission_receives_nothing(rig):
    plugin, got = SlowPlugin(rig), []
    rig.replace_owner()
    successor = publish(rig, got.append)
    assert plugin.finish() == "unavailable"
    assert (got, rig.forms.pending().items) == ([], (successor.form,))


def test_unknown_or_crashed_plugin_is_unavailable(rig):
    process, identity = rig.spawn(owners.publish)
    with refused("unavailable", "No plugin 'other'"):
        rig.forms.submit(identity.to_wire() | {"pluginId": "other"}, VALUES)
    assert rig.forms.submit(identity, VALUES, operation_id="op", wait=0).state == "submitting"
    rig.kill(process)
    for operation_id in ("op", "another"):
        with refused("unavailable", "gone"):
            rig.forms.submit(identity, VALUES, operation_id=operation_id)
    assert rig.forms.pending().total == 0


def test_old_generation_cannot_publish_and_its_blocking_request_is_cancelled_at_once(rig):
    old = rig.owned
    rig.replace_owner()
    live = publish(rig, print)
    assert not publish_form(old, "deploy", "panel", FIELDS, on_submit=print).accepted
    assert publish_form(old, "deploy", "panel", FIELDS).future.result(0).state == "cancelled"
    assert (live.accepted, rig.forms.pending().items) == (True, (live.form,))


def test_bad_schemas_are_rejected(rig):
    class Nested(BaseModel):
        table: dict[str, int]

    for schema, cause in [
        ([{"key": "a"}, {"key": "a"}], "key of its own"),
        ([{"key": ""}], "key of its own"),
        ([{"key": "a", "kind": "html"}], "kind"),
        ([{"key": "a", "onclick": "x"}], "onclick"),
        ([{"key": "a", "kind": "select"}], "need options"),
        ([{"key": "a", "options": ["x"]}], "only they"),
        ([{"key": "a", "kind": "confirm", "default": "yes"}], "true or false"),
        ([{"key": str(number)} for number in range(101)], "at most 100"),
        ({"message": "x" * 300_000, "fields": []}, "at most"),
        ("name", "fields"),
        (Nested, "table must be"),
    ]:
        with refused("invalid_request", cause):
            publish(rig, print, schema)
    assert rig.announced == []


def test_bad_values_are_rejected_and_leave_the_form_open(rig):
    got = []
    publication = publish(rig, got.append)
    for values, cause in [
        ({}, "name is required"),
        ({"name": ""}, "name is required"),
        ({"name": True}, "must be text"),
        ({"name": None}, "name"),
        (VALUES | {"other": "x"}, "no field 'other'"),
        (VALUES | {"sure": "true"}, "true or false"),
        (VALUES | {"where": "moon"}, "one of its options"),
        (VALUES | {"parts": "api"}, "list of its options"),
        (VALUES | {"parts": ["api", "api"]}, "at most once"),
        ('{"name": "a", "name": "b"}', "repeated"),
        ({"name": "x" * 300_000}, "longer than"),
    ]:
        with refused("invalid_answer", cause):
            rig.forms.submit(publication.identity, values)
    assert (got, rig.forms.pending().items) == ([], (publication.form,))


def test_blocking_request_tells_dismissal_from_empty_values_timeout_and_the_end_of_its_turn(rig):
    with rig.turns.begin():
        empty, dismissed, ended = (publish(rig, schema=[{"key": "note"}], surface=name) for name in "abc")
        lasting, timed = publish(rig, print), publish(rig, surface="d", timeout=0.01)
        rig.forms.submit(empty.identity, {})
        for _ in range(2):
            rig.elsewhere(Forms).dismiss(dismissed.identity)
        timed.future.result(10)
    outcomes = [each.future.result(10) for each in (empty, dismissed, timed, ended)]
    assert [(each.state, each.values, each.why) for each in outcomes] == [
        ("accepted", {}, None),
        ("dismissed", None, None),
        ("cancelled", None, "timed_out"),
        ("cancelled", None, "turn_ended"),
    ]
    assert rig.forms.pending().items == (lasting.form,)


def test_pydantic_model_describes_a_form_and_checks_its_values(rig):
    class Place(enum.StrEnum):
        TEST = "test"
        LIVE = "live"

    class Release(BaseModel):
        """Ship it."""

        place: Place
        copies: int = Field(1, gt=0, description="How many?")
        parts: list[Literal["api", "web"]] = []
        release_note: str | None = None
        sure: bool = False

    publication = publish(rig, schema=Release)
    assert (publication.form.title, publication.form.message) == ("Release", "Ship it.")
    assert [(field.label, field.kind, field.options, field.required) for field in publication.form.fields] == [
        ("Place", "select", ("test", "live"), True),
        ("How many?", "input", (), False),
        ("Parts", "multiselect", ("api", "web"), False),
        ("Release Note", "input", (), False),
        ("Sure", "confirm", (), False),
    ]
    assert "greater than 0" in rig.forms.submit(publication.identity, {"place": "live", "copies": "0"}).message
    assert rig.forms.submit(publication.identity, {"place": "live", "copies": "3"}).accepted
    assert publication.future.result(10).values == Release(place=Place.LIVE, copies=3)


def test_secrets_are_masked_on_display_and_exact_for_the_plugin(rig):
    urls = ["postgres://a:hunter2@db", "postgres://a:hunter3@db"]
    fields = [
        {"key": "password", "default": "hunter4", "required": True},
        {"key": "db", "kind": "select", "options": urls},
        {"key": "typed"},
    ]
    publication = publish(rig, schema={"message": "token=hunter5", "fields": fields})
    (form,) = rig.forms.pending().items
    rig.forms.submit(form.identity, {"db": form.fields[1].options[1], "typed": "hunter6"})
    assert publication.future.result(10).values == {"password": "hunter4", "db": urls[1], "typed": "hunter6"}
    assert "hunter" not in repr([form, rig.dump(), rig.announced])


def test_a_number_that_is_left_out_gets_its_default_and_a_wrong_one_is_named(rig):
    class Order(BaseModel):
        copies: int = Field(3, le=12)

    got = []
    publication = publish(rig, got.append, Order)
    assert rig.forms.submit(publication.identity, {"copies": "40"}).fields == {"copies": "Copies must be at most 12"}
    assert rig.forms.submit(publication.identity, {}).accepted
    assert got == [Order(copies=3)]
