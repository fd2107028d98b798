import random
import sys

import pytest
import wcwidth

from permission_system.cli.common import print_table


@pytest.fixture
def table(capsys, monkeypatch):
    def table(rows, columns=None):
        monkeypatch.setenv("COLUMNS", str(columns or 20))
        monkeypatch.setattr(sys.stdout, "isatty", lambda: columns is not None)
        print_table(("ID", "WHO", "WHAT"), rows)
        return [wcwidth.strip_sequences(line) for line in capsys.readouterr().out.splitlines()]

    return table


def test_columns_line_up_around_wide_characters(table):
    assert table([("1", "日本語", "a"), ("2", None, "b")]) == ["ID  WHO     WHAT", "1   日本語  a", "2   -       b"]


def test_a_pipe_gets_one_line_for_each_row(table):
    assert table([("1", "me", "word " * 30)])[1:] == ["1   me   " + " ".join(["word"] * 30)]


def test_an_agents_text_stays_text(table):
    assert table([("1", "[red]:x:", "\x1b[2J\n\u202e")])[1] == r"1   [red]:x:  \x1b[2J\n\u202e"


def test_an_id_stays_whole_in_the_narrowest_terminal(table):
    assert table([("0123456789ab", "me", "git status")], 5)[1].startswith("0123456789ab  me")


@pytest.mark.parametrize("seed", range(20))
def test_a_table_fits_its_terminal_and_loses_nothing(table, seed):
    chance = random.Random(seed)
    text, columns = "".join(chance.choices(["a", "-", " ", "語", "e\u0301", "👍"], k=120)), chance.randint(24, 90)
    lines = table([("1", "me", text)], columns)
    assert max(map(wcwidth.width, lines)) <= columns
    assert "".join(lines[1:]).replace(" ", "") == "1me" + text.replace(" ", "")
