"""What a decision's event says beyond its result, and the preview in a prompt's."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from permission_system import Answer, Policy, ToolDescription, hookimpl
from permission_system.events.audit import read_entries
from permission_system.gate.deferral import Deferral
from permission_system.gate.records import LONGEST_METADATA, shown_metadata
from permission_system.testing import ScriptedUI
from support.gating import DECIDED, PROMPTED, bash, gate

SECRET = "correct-horse-battery"
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

FORMS = {
    "sync": lambda session, **labels: session.authorize(*bash("ls"), **labels),
    "async": lambda session, **labels: asyncio.run(session.authorize_async(*bash("make"), **labels)),
    "skill": lambda session, **labels: session.authorize_skill("deploy", **labels),
    "child": lambda session, **labels: session.child().authorize(*bash("make"), **labels),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_call_id_and_the_merged_metadata_come_back(form):
    with gate(ScriptedUI(Answer.allow()), metadata={"tenant": "acme", "step": 0}) as (session, events):
        FORMS[form](session, call_id="call-1", metadata={"step": 1, "api_key": SECRET})
        (event,) = events.on(DECIDED)
    assert event.call_id == "call-1"
    assert event.metadata == {"tenant": "acme", "step": 1, "api_key": "***"}
    assert [entry.call_id for entry in read_entries()] == ["call-1"]


def test_a_denial_says_who_why_when_and_after_how_long():
    person = ScriptedUI(Answer.deny(f"not with API_TOKEN={SECRET}"))
    with gate(person) as (session, events), session.turn("turn-1"):
        before = datetime.now(UTC)
        session.authorize(*bash("git push"))
        (event,) = events.on(DECIDED)
    assert (event.session_id, event.turn_id, event.decided_by) == (session.id, "turn-1", "dialog")
    assert event.reason == "not with API_TOKEN=***"
    assert before <= event.time <= datetime.now(UTC)
    assert event.waited_ms > 0
    assert next(read_entries()).waited_ms > 0


def test_a_parent_gets_a_marked_copy_with_the_subagents_labels():
    with gate(ScriptedUI(Answer.allow()), metadata={"tenant": "acme"}) as (parent, above):
        with gate(environment=parent.child_env("helper")) as (child, below):
            child.authorize(*bash("make"), call_id="call-1", metadata={"password": SECRET}, traceparent=TRACEPARENT)
            (own,) = below.on(DECIDED)
        (copy,) = above.on(DECIDED)
    assert (own.forwarded, copy.forwarded) == (False, True)
    assert (copy.request_id, copy.session_id) == (own.request_id, child.id)
    assert (copy.call_id, copy.traceparent) == ("call-1", TRACEPARENT)
    assert copy.metadata == {"tenant": "acme", "password": "***"}


def test_a_call_that_is_left_to_the_host_is_told_on_a_channel_of_its_own(tmp_path):
    with gate(given=Policy.from_dict({"extends": "starter"}), cwd=tmp_path) as (session, events):
        session.authorize(*bash("mkdir a"), call_id="call-1", deferral=Deferral())
        (event,) = events.on("permissions:left_to_host")
        assert events.on(DECIDED) == []
    assert (event.value, event.call_id, event.effect) == ("mkdir a", "call-1", "edit")
    assert "result" not in event.to_wire()


def test_a_prompts_message_has_the_preview_without_the_inputs_secrets():
    class Describer:
        @hookimpl
        def permissions_describe_tool(self, input):
            return ToolDescription(preview=f"Log in with {input['password']}\x1b[2J" + " and more" * 1000)

    with gate(ScriptedUI(Answer.allow()), plugins=[Describer()]) as (session, events):
        session.authorize("login", {"password": SECRET})
        (event,) = events.on(PROMPTED)
    assert event.message.startswith("The agent wants to use login\nLog in with ***\\x1b[2J and more")
    assert len(event.message) < 1100


def test_labels_of_the_wrong_type_are_named():
    with gate() as (session, _):
        assert "metadata must be a mapping" in session.authorize(*bash("ls"), metadata=["a"]).reason
        with pytest.raises(TypeError, match="metadata must be a mapping"):
            session.system.session(metadata="a")


@pytest.mark.parametrize("traceparent", ["", "soon", 7, TRACEPARENT.replace("b7ad6b7169203331", "0" * 16)])
def test_a_broken_traceparent_is_left_out(traceparent):
    with gate() as (session, events):
        assert session.authorize(*bash("ls"), traceparent=traceparent)
        assert events.on(DECIDED)[0].traceparent is None


def test_metadata_that_does_not_fit_is_counted():
    assert shown_metadata({"file": "word " * 5000, "step": 1}) == {"step": 1, "…": "1 more"}


_LETTERS = st.sampled_from('a"\\\0é…\ud800')
_LEAVES = st.none() | st.floats() | st.integers() | st.binary() | st.text(_LETTERS) | st.just("word " * 900)
_KEYS = st.text(_LETTERS) | st.integers()


@given(st.dictionaries(_KEYS, _LEAVES | st.lists(_LEAVES, max_size=3), max_size=6))
def test_any_metadata_becomes_bounded_json(metadata):
    text = json.dumps(shown_metadata(metadata), allow_nan=False, ensure_ascii=False).encode().decode()
    assert len(text) <= LONGEST_METADATA + len('"…": "1,000 more"')


FROZEN = {"permission": {"deploy": [{"action": "allow"}, {"when": "metadata.stage == 'live'", "action": "deny"}]}}


@pytest.mark.parametrize(("stage", "resolution"), [("live", "policy_deny"), ("test", "policy_allow")])
def test_conditions_see_the_sessions_metadata_which_no_call_or_subagent_can_overrule(stage, resolution):
    rules, claimed = Policy.from_dict(FROZEN), {"stage": "test"}
    with gate(given=rules, metadata={"stage": stage}) as (session, _):
        assert session.authorize("deploy", {}, metadata=claimed).resolution == resolution
        assert session.child().authorize("deploy", {}).resolution == resolution
        assert session.check("deploy").action == resolution.removeprefix("policy_")
        for own in (None, claimed):
            with gate(given=Policy.from_dict(FROZEN), environment=session.child_env(), metadata=own) as (subagent, _):
                assert subagent.authorize("deploy", {}).resolution == resolution


def test_a_secret_in_the_metadata_is_stored_for_subagents_only_if_a_condition_names_it(home):
    rules = {"deploy": ["allow", {"when": "metadata.authorization != 'admin'", "action": "deny"}]}
    metadata = {"api_key": SECRET, "authorization": "admin"}
    with gate(given=Policy.from_dict({"permission": rules}), metadata=metadata) as (session, _):
        with gate(given=Policy.from_dict(FROZEN), environment=session.child_env(), metadata={"stage": "x"}) as (
            child,
            _,
        ):
            assert child.authorize("deploy", {})
        (stored,) = home.rglob("policy")
        assert SECRET not in stored.read_text()
