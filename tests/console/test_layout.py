import pytest
from hypothesis import given
from hypothesis import strategies as st
from prompt_toolkit.utils import get_cwidth

from permission_system import Answer
from permission_system.console import cards, flows
from permission_system.console.cards import input_lines
from permission_system.console.lines import block, rows
from permission_system.console.steps import TextEntry
from permission_system.console.view import Viewport
from permission_system.inbox.models import ApprovalQuestion
from permission_system.policy.grants import Asked
from permission_system.text import visible


def plain(laid_out):
    return ["".join(text for _, text in row) for row in laid_out]


def shown(tool, **input):
    return plain(rows(input_lines(ApprovalQuestion(tool=tool, input=input, cwd="/")), 80))


@given(
    st.text(st.characters(exclude_characters="\t") | st.sampled_from(" \n\x1b\u202e漢"), max_size=200),
    st.integers(8, 60),
)
def test_any_text_is_shown_whole_behind_a_gutter_and_within_the_width(text, width):
    laid_out = plain(rows(block(text), width))
    assert all(row[:2] in ("│ ", "↳ ") and get_cwidth(row) <= width for row in laid_out)
    assert "".join("\n" * row.startswith("│") + row[2:] for row in laid_out)[1:] == visible(text)


def test_the_part_that_asks_is_highlighted(agent):
    prompt = agent.calls("bash", command="echo é漢 && git push\necho done", timeout=5).prompt
    laid_out = list(rows(cards.of_prompt(prompt).body(), 80))
    assert [text for row in laid_out for style, text in row if style == "class:asks"] == ["git push"]
    assert plain(laid_out) == ["$ echo é漢 && git push", "│ echo done", "│ timeout: 5"]


def test_edits_are_diffs_and_lose_no_argument():
    edits = [{"oldText": "a\nb", "newText": "a\nc", "all": True}]
    assert shown("edit", edits=edits, path="x.py") == [
        "│ path: x.py",
        "│ edits 1 of 1:",
        "│ all: true",
        "│   a",
        "│ - b",
        "│ + c",
    ]


@pytest.mark.parametrize("size", [(79, 20), (39, 12), (19, 4)])
def test_scrolling_reaches_every_line(agent, size):
    prompt = agent.calls("write", path="a", content="\n".join(f"row{n}." for n in range(2500))).prompt
    page, seen, before = Viewport(cards.of_prompt(prompt)), set(), None
    while (now := plain(page.render([], *size))) != before:
        assert len(now) <= size[1]
        seen |= {row.strip("│ ") for row in now}
        page.scroll("pagedown")
        before = now
    assert seen >= {f"row{n}." for n in range(2500)}


def test_a_pattern_that_is_off_the_screen_is_shown_before_it_is_granted(agent):
    prompt = agent.calls("bash", command="git push").prompt
    card = cards.of_prompt(prompt)
    Viewport(card).render([], 30, 3)
    next(flow := flows.for_prompt(prompt, card))
    step = flow.send("s")
    assert isinstance(step, TextEntry) and step.text == "git push *"
    assert step.check("curl https://me:hunter2secret@example.com") and step.check(" ")


def test_a_described_call_offers_only_the_grant_as_proposed(agent):
    asks = (Asked(surface="bash", value="ls", grant_pattern="ls *"),)
    question = ApprovalQuestion(tool="bash", input={}, message="Run ls?", asks=asks)
    prompt = agent.calls("bash", command="ls").prompt.model_copy(update={"question": question})
    assert list(next(flows.for_prompt(prompt, cards.of_prompt(prompt))).choices) == ["y", "s", "n", "r"]


def test_the_broad_grant_is_shown_in_place_of_the_pattern_once_it_is_chosen(agent):
    prompt = agent.calls("bash", command="pytest -q").prompt
    card = cards.of_prompt(prompt)
    next(flow := flows.for_prompt(prompt, card))
    assert "Effect  It runs the project's checks" in plain(rows(card.foot, 80))
    flow.send("b")
    assert plain(rows(card.foot, 80))[-1] == "Grant   run this project's checks"
    with pytest.raises(StopIteration) as answered:
        flow.send("p")
    assert answered.value.value == Answer.allow("project", broad=True)


def test_a_broad_grant_that_is_off_the_screen_is_shown_before_it_is_granted(agent):
    prompt = agent.calls("bash", command="pytest -q").prompt
    card = cards.of_prompt(prompt)
    Viewport(card).render([], 30, 3)
    next(flow := flows.for_prompt(prompt, card))
    flow.send("b")
    assert plain(rows(flow.send("s").about, 80)) == ["Grant   run this project's checks"]
