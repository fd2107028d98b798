"""Lengths of time and moments, as people type them."""

import re
from datetime import UTC, datetime, timedelta

import click

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def duration(text: str) -> timedelta:
    """A click type: `90s`, `30m`, `2h`, `7d` or `1w`."""
    found = re.fullmatch(r"(\d{1,4}(?:\.\d+)?) ?([smhdw])", text.strip().lower())
    if not found:
        raise click.BadParameter(f"{text!r} is not a length of time such as 30m, 2h or 7d.")
    return timedelta(seconds=float(found[1]) * _SECONDS[found[2]])


def seconds(text: str | float) -> float:
    """A click type: a length of time, in seconds unless it names its unit."""
    if re.fullmatch(r"\d{0,9}\.?\d{1,9}", str(text)):
        return float(text)
    return duration(str(text)).total_seconds()


def moment(text: str) -> datetime:
    """A click type: a local date or time in ISO form, or how long ago."""
    try:
        return datetime.now(UTC) - duration(text)
    except click.BadParameter:
        try:
            return datetime.fromisoformat(text).astimezone()
        except ValueError:
            raise click.BadParameter(f"{text!r} is neither a time such as 2027-01-31 nor an age such as 2h.") from None
