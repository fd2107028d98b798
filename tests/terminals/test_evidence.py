"""Command lines, titles, screens and pastes, with no terminal."""

import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from permission_hookspecs.terminals import Cursor, Observation
from permission_system.terminals import guard, input_line, sending
from permission_system.terminals.agents import Agents
from permission_system.terminals.master import Emulator

RULE = "─" * 20
MARK = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT}"
THIN_MARK = "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}"
OUR_DIALOG = "Permission required\nbash: git push\n[y] allow once  [s] allow for the session  [n] deny"


@pytest.mark.parametrize(
    "line",
    [
        "/usr/local/bin/claude --resume",
        r"'C:\bin\CODEX.exe' -p work",
        "codex-x86_64-unknown-linux-musl",
        "node --max-old-space-size=4096 -r ./setup.js /usr/bin/gemini",
        "node /lib/node_modules/@anthropic-ai/claude-code/cli.js",
        "node /lib/node_modules/@openai/codex/bin/codex.js resume",
        "python3.12 -X utf8 -m claude",
        "/bin/sh /home/me/bin/claude",
        "gemini -i 'fix -p handling'",
    ],
)
def test_an_interactive_agent_is_recognized(line):
    assert Agents().is_interactive(shlex.split(line))


@pytest.mark.parametrize(
    "line",
    [
        "",
        "vim claude",
        "claudette",
        "claude-monitor",
        "/opt/claude/bin/less",
        "node server.js claude",
        "node -r claude server.js",
        "node -e claude",
        "python -c claude",
        "python - claude",
        "python -m pip install codex",
        "bash -c claude",
        "claude -p go",
        "claude -cp go",
        "claude --model opus --print",
        "claude mcp serve",
        "codex -m gpt exec go",
        "codex app-server",
        "node /usr/bin/gemini --prompt=go",
    ],
)
def test_other_programs_and_headless_runs_are_not(line):
    assert not Agents().is_interactive(shlex.split(line))


@pytest.mark.parametrize(
    ("title", "asks", "rules_out"),
    [
        ("Claude Code: permission needed", True, False),
        ("codex.exe (waiting)", True, False),
        ("[ ! ] Action Required | project", True, False),
        ("✋  Action Required (project)", True, False),
        ("✳ Fix the permission check", False, False),
        ("claude ~/permission-system", False, False),
        ("-zsh", False, True),
        (r"C:\Program Files\PowerShell\7\pwsh.exe", False, True),
        ("Administrator: Windows PowerShell", False, True),
        ("✳ claude agents", False, True),
        ("1 awaiting input · claude agents", False, True),
        ("✳ Compare claude agents", False, False),
        ("✳ Port the script to /bin/sh", False, False),
        ("me@box: ~/project", False, False),
    ],
)
def test_titles(title, asks, rules_out):
    names = Agents().names
    assert (guard.title_asks(title, names), guard.title_rules_out_agent(title, names)) == (asks, rules_out)


DIALOGS = [
    OUR_DIALOG,
    f"{OUR_DIALOG}\n> ",
    "Permission required\n> rm -r build\n[y] allow once  [n] deny\nReason:",
    "Overwrite the file? [y/N]",
    "> Run it? (y/n)\nAllow this command? (y/n) ",
    f"Do you want to proceed?\n{MARK} 1. Yes\n  2. No",
    f"Do you want to proceed?\n  1. Yes, for commands like\n     this one\n{MARK} 2. No",
    f"Trust this folder?\n{MARK} No, exit\n  Yes, I trust this folder",
    f"Trust this folder?\n  No, exit\n{MARK} Yes, I trust this folder",
    f"Which colour?\n{RULE}\n{MARK} 4. Chat about this\nEnter to select · ↑/↓ to navigate",
    f"Update available! 1.0 -> 2.0\n{THIN_MARK} 1. Update now\n  2. Later",
    f"{THIN_MARK} Model A\n  Model B\n  enter select · esc back",
    "│ Allow execution of [Shell]? │\n│    │\n│ ● 1. Allow once │\n│   2. No │\n╰────╯",
    "│ ● 2. Manual │\n│ > To keep a model, use a flag. │\n│ (Press Esc to close) │\n╰────╯",
]


@pytest.mark.parametrize("dialog", DIALOGS)
def test_a_dialog_blocks_until_a_ready_prompt_supersedes_it(dialog):
    assert guard.what_takes_keys(f"{RULE}\n> earlier message\n\n{dialog}\n\n\n") == "dialog"
    assert guard.what_takes_keys(f"{dialog}\nDone.\n{RULE}\n{MARK}\xa0\n{RULE}\n  ? for shortcuts") == "prompt"


@pytest.mark.parametrize("screen", [f"{RULE}\n! \n{RULE}", "shell mode enabled (esc to disable)\n\n! ls"])
def test_an_agents_own_shell_mode_is_not_a_ready_prompt(screen):
    assert guard.what_takes_keys(f"> earlier message\n{screen}") == "shell"


def test_only_the_last_twelve_lines_that_are_not_blank_count():
    assert guard.what_takes_keys("Continue? (y/n)\n" + "output\n\n" * 11) == "dialog"
    assert guard.what_takes_keys("Continue? (y/n)\n" + "output\n\n" * 12) is None


@pytest.mark.parametrize("text", ["yes", "1. fix the test", "Do you want to proceed? (y/n)", "Permission required"])
def test_a_message_on_the_input_line_is_not_a_dialog(text):
    screen = f"● Do you want me to proceed?\n{RULE}\n{MARK} {text}\n{RULE}\n Update available! Run: brew upgrade"
    assert guard.what_takes_keys(screen) == "prompt"


def holds_only(screen, pasted=""):
    """`^` marks the cursor, and `^~` a cursor at faint text."""
    before, _, after = screen.partition("^")
    cursor = Cursor(before, after.removeprefix("~"), after.startswith("~"))
    return input_line.holds_only(Observation("", "", cursor=cursor), pasted)


@pytest.mark.parametrize(
    "screen",
    [
        f"{MARK} earlier\n{RULE}\n{MARK}\xa0^\n{RULE}\n  ? for shortcuts",
        f"{THIN_MARK} earlier\n\n{THIN_MARK} ^~Ask anything\n\n  model",
        f"╭{RULE}\n│ * ^~ Type your message │\n╰{RULE}",
        f"output\n{RULE}\n^\n{RULE}\n~/project",
        f"  ┃  earlier\n\n  ┃{' ' * 60}a sidebar\n  ┃  ^\n  ┃{' ' * 60}~/project\n  ┃  Build · model",
    ],
)
def test_an_input_line_that_is_empty_or_shows_a_hint(screen):
    assert holds_only(screen)


@pytest.mark.parametrize(
    "screen",
    [
        "> ?^",
        "> ^draft",
        "> dra^~ft, completed",
        "> [Pasted text #1]^",
        "> draft\n\n  ^\n\n  model",
        "> quote this:\n  > ^",
        f"{RULE}\n> ^\n\n  draft\n{RULE}",
        f"{RULE}\ndraft\n\n^\n{RULE}",
        "  ┃  draft\n  ┃\n  ┃  ^\n  ┃",
        "an unknown layout\n^",
        f"half a redraw\n{RULE}\n^\n",
        "^",
    ],
)
def test_an_input_line_that_holds_a_draft_or_is_not_recognized(screen):
    assert not holds_only(screen)


def test_after_the_paste_the_input_line_may_hold_the_message_and_nothing_else():
    assert holds_only("> one two\n  three^", "one two three")
    assert holds_only("> [Pasted text #1]^", "one two three")
    assert not holds_only("> [Pasted text #1]x^", "one two three")
    assert not holds_only("> one two three^~a grey draft", "one two three")


def test_without_a_cursor_all_text_after_the_last_prompt_mark_is_a_draft():
    assert input_line.holds_only(Observation("", f"> earlier\n{RULE}\n> \n{RULE}\nfooter"), "")
    assert not input_line.holds_only(Observation("", f"{RULE}\n> Try this\n{RULE}"), "")


@given(st.text(st.sampled_from("a é😀\r\n\t\x1b[201~\x03\x0f\x7f\x9b"), max_size=30), st.integers(16_340, 16_384))
def test_a_paste_is_whole_characters_in_bounded_chunks_with_no_key_inside(text, padding):
    chunks = sending.chunks("z" * padding + text)
    assert all(0 < len(chunk) <= 16_384 for chunk in chunks)
    assert chunks[0].startswith(sending.START)
    assert chunks[-1].endswith(sending.END)
    inside = "".join(chunk.decode() for chunk in chunks)[6:-6]
    assert inside.replace("\t", "").isprintable()
    assert re.findall("z+|[aé😀]", inside) == re.findall("z+|[aé😀]", "z" * padding + text)


def test_the_pause_grows_with_the_paste_and_has_no_cap():
    assert sending.pause(0, windows=False) == 0.5
    assert sending.pause(4096 * 250, windows=False) == 0.75
    assert sending.pause(64 * 16_000, windows=True) == 16.5


@given(st.integers(1, 40))
def test_the_screen_is_the_same_however_output_is_cut(step):
    output = (
        "gone\x1b[2K\r\x1b]0;✳ title\x07\x1b[>4;2m\x1b[<u\x1b[?u\x1b[4:3mkept\x1b[38:2::1:2:3m\x1b[2 q\r\n"
        "\x1b]22;arrow\x07\x1b]2;broken off\x1b[K\x1b[?1049hfull screen\x1b[?1049l"
        "\x1bP+q544e\x1b\\\x1b_Gi=1;AA\x1b\\\x1b[?6n> 日本"
    ).encode()
    emulator = Emulator()
    for index in range(0, len(output), step):
        emulator.feed(output[index : index + step], 40, 3)
    assert (emulator.title, emulator.text) == ("✳ title", "kept\n> 日本\n")


@given(st.text("0123;?", max_size=6), st.sampled_from("ABCDEFGHJKLMPXadefghlr@"))
def test_a_malformed_sequence_does_not_hide_the_dialog_after_it(parameters, final):
    emulator = Emulator()
    emulator.feed(f"\x1b[{parameters}{final}\r\nContinue? (y/n)".encode(), 40, 5)
    assert guard.what_takes_keys(emulator.text) == "dialog"
