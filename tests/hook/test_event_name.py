"""Which status a failing hook exits with depends on the event's name, even if the event cannot be parsed."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from permission_system.hook.client import MAX_INPUT, event_name
from support.hooks import HOOK, Running

HUGE = "x" * MAX_INPUT
DECOY = {"hook_event_name": "PostToolUse"}
TEXT = st.sampled_from(["hook_event_name", "PostToolUse", json.dumps(DECOY)]) | st.text('\\"{}[]:,é\n', max_size=6)
VALUES = st.recursive(TEXT | st.none(), lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner))


@given(VALUES, VALUES, st.integers(1, 40), st.sampled_from([None, 1]))
def test_only_the_outermost_name_is_found_however_the_input_is_cut(before, after, size, indent):
    data = json.dumps({"a": before, "hook_event_name": "PreToolUse", "z": after}, indent=indent).encode()
    assert event_name(data[start : start + size] for start in range(0, len(data), size)) == "PreToolUse"


@pytest.mark.parametrize(
    ("event", "status"),
    [
        (lambda: {"hook_event_name": "PostToolUse", "tool_response": HUGE}, 1),
        (lambda: {"tool_response": HUGE * 2, "hook_event_name": "AfterTool"}, 1),
        (lambda: {"tool_input": DECOY | {"content": HUGE}, "hook_event_name": "PreToolUse"}, 2),
        (lambda: {"tool_input": DECOY | {"content": HUGE}}, 2),
    ],
)
def test_oversize_event_blocks_only_if_there_is_a_call_to_block(event, status):
    assert Running([*HOOK, "claude-code"], json.dumps(event()).encode()).finish()[0] == status


def test_hook_that_has_no_output_to_answer_on_blocks_the_call():
    event = json.dumps({"hook_event_name": "PreToolUse"})
    done = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *HOOK, "codex"], input=event, capture_output=True, text=True)
    assert done.returncode == 2
    assert "output is closed" in done.stderr
