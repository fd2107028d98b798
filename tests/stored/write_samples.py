"""Write this version's ledger and audit log into `data`. Run it when a format gets a new number."""

import json
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from permission_system import Answer, PermissionSystem, Policy
from permission_system.events import audit
from permission_system.inbox import models
from permission_system.inbox.prompts import open_prompt
from permission_system.ledger import sql
from permission_system.server.tokens import Tokens

DATA = Path(__file__).with_name("data")
RULES = {"*": "ask", "bash": {"*": "ask", "ls *": "allow", "rm *": "deny"}}
FIELDS = [{"key": "region", "kind": "select", "options": ["eu", "us"]}, {"key": "sure", "kind": "confirm"}]
APPROVALS = {
    "make test": Answer.allow(),
    "npm install": Answer.allow("session"),
    "git push origin main": Answer.allow("project"),
    "curl example.com": Answer.deny("Not from here: café"),
}
KEYED_RULES = {"bash": {"*": "ask", "ls *": "allow", "deploy": {"action": "ask", "approvers": 2}}}
KEYED = {
    "waiting": None,
    "withdrawn": None,
    "half approved": Answer.allow(),
    "edited": Answer.allow(input={"command": "make less"}, note="Not all of it"),
    "refused": Answer.deny("Not today"),
    "used": Answer.allow(),
    "denied": Answer.deny(),
    "approved": Answer.allow("session", patterns=["make approved"], uses=3),
}
OTHER_KINDS = [
    (
        models.AskQuestion(questions=[models.AskItem(id="colour", text="Which?", options=["red", "blue"])]),
        models.AskAnswer(answers={"colour": ["red"]}),
    ),
    (models.PlanQuestion(plan="1. Build"), models.PlanAnswer(action="revise_plan", feedback="Test first")),
    (
        models.RecoveryQuestion(tool="bash", diagnosis="No network", next_action="Retry"),
        models.RecoveryAnswer(action="continue"),
    ),
    (models.McpQuestion(server="files", message="Sign in"), models.McpAnswer(action="decline")),
]


def fill(system):
    def ui(prompt):
        question = prompt.record.question
        return APPROVALS[question.value] if question.kind == "approval" else replies[question.kind]

    replies = {question.kind: answer for question, answer in OTHER_KINDS}
    with system.session("/project", id="closed") as finished:
        finished.turn().end()
    session = system.session("/project", ui=ui, agent="main", id="s")
    turn = session.turn("A")
    for command in ["ls docs", "rm -rf build", *APPROVALS, "npm install", "git push origin next"]:
        session.authorize("bash", {"command": command})
    session.child("helper").authorize("bash", {"command": "ls TOKEN=abc123"})
    for question, _ in OTHER_KINDS:
        session.prompt(question)
    leave_prompts(session.register())

    system.submit_form(
        session.publish_form("deploy", "done", FIELDS).identity, {"region": "eu", "sure": True}, by="ada"
    )
    session.publish_form("deploy", "open", FIELDS)

    session.steer("first", message_id="admitted")
    turn.ack(*turn.lease())
    session.steer("second", message_id="leased")
    turn.lease()
    session.steer("third", message_id="retracted")
    session.stop(message_id="retracted", operation_id="undo")
    session.steer("fourth", message_id="queued", attachments=["/project/plan.md"], placement="next_turn")
    Tokens(system.ledger).create("ada", "approver")
    Tokens(system.ledger).create("gloria", "approver", ["acme"])
    system.grants.add("project", "bash", "make *", project="/project", tenant="acme", effect="check")


def leave_prompts(owned):
    def ask(name):
        question = models.ApprovalQuestion(tool="bash", input={"command": name}, surface="bash", value=name)
        return open_prompt(owned, question, timeout=None, request_id=name)

    ask("withdrawn").cancel()
    ask("pending")


def fill_keyed(system):
    """A keyed call in each state, under a key that says which. The last is another tenant's."""
    session = system.session("/project", ui="inbox", id="order", metadata={"customer": 7})
    for key, answer in KEYED.items():
        command = "deploy" if key == "half approved" else f"make {key.split()[0]}"
        asked = session.authorize("bash", {"command": command}, key=key, wait=False, can_edit=True, can_note=True)
        if answer:
            system.inbox.answer(system.inbox.find(asked.request_id).identity, answer, by="ada")
        if key in ("used", "denied"):
            session.authorize("bash", {"command": command}, key=key)
    session.withdraw("withdrawn")
    session.authorize("bash", {"command": "ls docs"}, key="by rule")
    theirs = system.session("/project", ui="inbox", id="order", tenant="acme")
    theirs.authorize("bash", {"command": "make waiting"}, key="waiting", wait=False)
    system.services.state("chat")["offset"] = 7


def write(rules, fill, ledger_name, audit_name=None):
    with tempfile.TemporaryDirectory() as home:
        os.environ.pop("PERMISSION_SYSTEM_LEDGER", None)
        os.environ["PERMISSION_SYSTEM_HOME"] = home
        Path(home, "policy.json").write_text(json.dumps({"permission": rules}))
        with PermissionSystem(Policy.load(Path(home, "policy.json")), installed_plugins=False) as system:
            fill(system)
            with closing(sqlite3.connect(system.ledger.backend.where)) as connection:
                heading = f"-- A ledger of schema {sql.VERSION}, as an owner that is killed leaves it."
                ledger = "\n".join([heading, *connection.iterdump(), ""]).replace(" \n", "\n")
            log = "".join(path.read_text() for path in sorted(audit.audit_dir().iterdir()))
    for name, text in {ledger_name: ledger, audit_name: log}.items():
        if name and not (name == audit_name and (DATA / name).exists()):  # the log's sample is of its first release
            (DATA / name).write_text(text.replace(os.path.realpath(home), "/config"))


def main():
    write(RULES, fill, f"ledger-{sql.VERSION}.sql", f"audit-{audit.VERSION}.jsonl")
    write(KEYED_RULES, fill_keyed, f"keyed-{sql.VERSION}.sql")


if __name__ == "__main__":
    main()
