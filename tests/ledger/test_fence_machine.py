"""Random histories of prompts and forms, checked against a model that only knows each one's first ending."""

from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from permission_hookspecs.events import FormClosed, PromptClosed
from permission_system.inbox.forms import publish_form
from permission_system.inbox.models import Answer
from support.ledgers import PUSH, Rig, code_of

ANSWERS = [Answer.allow(), Answer.allow("session"), Answer.deny("no")]
FORGERIES = [{"hostId": "x"}, {"sessionGeneration": 0}, {"runtimeEpoch": "x"}, {"turnId": "x"}, {"inputDigest": "x"}]


@dataclass
class Issued:
    pending: object
    surface: str | None = None
    ending: object = None  # why it ended, or the action that settled it


class Fence(RuleBasedStateMachine):
    prompts, forms = Bundle("prompts"), Bundle("forms")

    def __init__(self, url):
        super().__init__()
        self.rig, self.issued, self.revision, self.submitted = Rig(url), [], 0, []

    def teardown(self):
        self.rig.close()

    def issue(self, pending, surface=None):
        self.issued.append(Issued(pending, surface))
        return self.issued[-1]

    def end(self, why, chosen):
        for each in filter(chosen, self.issued):
            each.ending = each.ending or why

    @rule(target=prompts, in_turn=st.booleans())
    def ask(self, in_turn):
        return self.issue(self.rig.ask(in_turn=in_turn))

    @rule(prompt=prompts, answer=st.sampled_from(ANSWERS))
    def answer(self, prompt, answer):
        reply = code_of(self.rig.inbox.answer, prompt.pending.prompt.identity, answer, by="ada")
        prompt.ending = prompt.ending or answer
        if prompt.ending == answer:
            assert reply.answer == answer
        else:
            assert isinstance(reply, str)
            assert (reply == "already_resolved") == isinstance(prompt.ending, Answer)

    @rule(prompt=prompts, forgery=st.sampled_from(FORGERIES))
    def answer_with_a_wrong_identity(self, prompt, forgery):
        identity = prompt.pending.prompt.identity.to_wire() | forgery
        assert code_of(self.rig.inbox.answer, identity, Answer.allow(), by="ada").startswith("stale_")

    @rule(prompt=prompts)
    def withdraw(self, prompt):
        prompt.pending.cancel()
        prompt.ending = prompt.ending or "cancelled"

    @rule(target=prompts, prompt=prompts)
    def change_policy(self, prompt):
        if prompt.ending:
            return prompt
        self.revision += 1
        prompt.ending = "superseded"
        return self.issue(prompt.pending.supersede(PUSH, str(self.revision)))

    @rule(target=forms, surface=st.sampled_from("ab"))
    def publish(self, surface):
        self.end("superseded", lambda each: each.surface == surface)
        number = len(self.issued)

        def on_submit(values):
            self.submitted.append(self.issued[number])
            return values["ok"]

        fields = [{"key": "ok", "kind": "confirm"}]
        return self.issue(publish_form(self.rig.owned, "p", surface, fields, on_submit=on_submit), surface)

    @rule(form=forms, ok=st.booleans())
    def submit(self, form, ok):
        self.submitted.clear()
        reply = code_of(self.rig.forms.submit, form.pending.identity, {"ok": ok})
        if form.ending:
            assert (reply, self.submitted) == ("stale_form", [])
        else:
            assert (reply.accepted, self.submitted) == (ok, [form])
            form.ending = {"ok": True} if ok else None

    @rule(stop=st.booleans())
    def next_turn(self, stop):
        if turn := self.rig.turns.current:
            self.end("stopped" if stop else "turn_ended", lambda each: each.pending.turn_id == turn.id)
            if stop:
                self.rig.steering.stop("s", turn_id=turn.id)
        self.rig.turns.begin()

    @rule()
    def replace_owner(self):
        self.end("replaced", bool)
        self.rig.replace_owner()

    @invariant()
    def each_caller_has_its_first_ending_announced_once(self):
        ended = [each for each in self.issued if each.ending]
        for each in ended:
            outcome = each.pending.future.result(10)
            assert each.ending == (outcome.why or (outcome.values if each.surface else outcome.answer))
        announced = [event.prompt_id for event in self.rig.events(PromptClosed)]
        announced += [event.form_instance_id for event in self.rig.events(FormClosed)]
        assert sorted(announced) == sorted(each.pending.id for each in ended)

    @invariant()
    def exactly_the_others_are_listed_and_still_wait(self):
        waiting = [each.pending for each in self.issued if not each.ending]
        listed = {prompt.ref for prompt in self.rig.inbox.pending().items}
        listed |= {form.identity.form_instance_id for form in self.rig.forms.pending().items}
        assert listed == {pending.id for pending in waiting}
        assert not any(pending.future.done() for pending in waiting)


def test_no_action_ever_lands_on_another_target(url):
    run_state_machine_as_test(lambda: Fence(url), settings=settings(max_examples=15, stateful_step_count=30))
