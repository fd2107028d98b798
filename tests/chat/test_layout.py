"""Whatever an agent writes, its message fits, hides nothing and holds no secret."""

from hypothesis import given, settings
from hypothesis import strategies as st

from permission_system import ApprovalQuestion, AskItem, AskQuestion, PlanQuestion, Prompt, PromptIdentity
from permission_system.inbox.changes import FileBefore, changes_of
from permission_system.inbox.shown import shown_prompt
from permission_system.plugins.chat import layout
from permission_system.plugins.chat.drafts import FormDraft, fields_of
from permission_system.plugins.chat.messages import LONGEST_BUTTON, LONGEST_MESSAGE, size
from permission_system.text import visible

PIECES = st.text("ab \n\t😀\u202e\x1b", min_size=1, max_size=12).map(lambda text: f"x{text}x")
TEXTS = st.builds(lambda piece, times: piece * times, PIECES, st.sampled_from([1, 1, 30, 400]))


def laid_out(question, reply=None, **fields):
    of_call = {"approval_generation": 1, "permission_revision": "", "input_digest": ""}
    place = {"host_id": "h", "session_id": "s", "session_generation": 1, "runtime_epoch": "e", "turn_id": None}
    identity = PromptIdentity(**place, prompt_id="p", prompt_kind=question.kind, **of_call)
    fields = {"agent": "builder", "cwd": "/shop", "project": "/shop", "created": 0, "expires": None} | fields
    prompt = shown_prompt(Prompt(ref="p", identity=identity, request_id="r", question=question, **fields))
    draft = FormDraft(fields_of(prompt), own_words=True) if question.kind == "ask" else None
    for _ in question.questions[1:] if draft else ():
        draft.reply(reply)
    return layout.of_item(prompt, draft, True)


def call(tool, input, **fields):
    return ApprovalQuestion(tool=tool, input=input, value=input.get("command"), cwd="/shop/app", **fields)


@settings(max_examples=40)
@given(TEXTS, TEXTS, st.sampled_from([1, 3, 40]))
def test_a_message_fits_and_all_of_its_subject_can_be_read(text, other, count):
    items = [AskItem(id=str(at), text=text, options=[f"{n}{other[:200]}" for n in range(count)]) for at in range(count)]
    context = dict.fromkeys(("agent", "project", "task", "last_message", "branch"), other)
    for question in (
        call("bash", {"command": text, "description": other}),
        PlanQuestion(plan=text),
        AskQuestion(questions=items[:3]),
    ):
        message = laid_out(question, other, **context, leaves_sandbox=True)
        lines = [message.title, *(f"{part.label} {part.text}" for part in message.parts)]
        labels = [button.label for row in message.buttons for button in row]
        assert size(shown := "\n".join(lines)) <= LONGEST_MESSAGE
        assert max(map(size, labels)) <= LONGEST_BUTTON
        assert visible(everything := shown + "".join(labels)) == everything
        assert "outside the agent's sandbox" in shown
        assert visible(text) in (message.whole() if message.whole else shown)


def test_no_line_of_a_command_can_pass_for_another_argument():
    message = laid_out(call("bash", {"command": "ls\ndescription: x; rm -rf ~", "description": "List"}))
    assert [part.text for part in message.parts if part.block] == [
        "$ ls\ndescription: x; rm -rf ~",
        "description: List",
    ]


def test_a_write_shows_neither_the_old_file_nor_a_key_of_several_lines():
    key = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nBKcwggSjAgEA\n-----END PRIVATE KEY-----\n"
    input = {"path": "key.txt", "content": key}
    text = repr(laid_out(call("write", input, changes=changes_of(input, FileBefore("a private diary\n")))))

    assert "MIIEvQ" not in text
    assert "diary" not in text
    assert "This replaces a file" in text
