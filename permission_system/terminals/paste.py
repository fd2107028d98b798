"""Turns text into the bytes of a bracketed paste that cannot act as keys. Free of I/O."""

from permission_system.terminals.errors import UnsendableText

MAX_TEXT_BYTES = 1024 * 1024
CHUNK_BYTES = 16 * 1024
START, END, ENTER = b"\x1b[200~", b"\x1b[201~", b"\r"

# Brackets alone protect nothing: if the agent exits, a shell reads what is left of the paste, perhaps without its
# start. So no line ending is ever written inside one, and no control character but the tab.
_SYMBOLS = {code: chr(0x2400 + code) for code in range(0x20) if chr(code) != "\t"}
_SYMBOLS |= {code: f"\\x{code:x}" for code in range(0x80, 0xA0)}
_SYMBOLS |= {0x7F: "\N{SYMBOL FOR DELETE}", ord("\n"): "↵", ord("\r"): "↵"}


def check_size(size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise UnsendableText(f"The text is over the limit of {MAX_TEXT_BYTES:,} bytes. Send a file's path instead.")


def chunks(text: str) -> list[bytes]:
    """The paste, cut between characters and never inside a bracket. Blank text has no chunks."""
    check_size(len(text))
    try:
        check_size(len(text.encode()))
    except UnicodeEncodeError as error:
        raise UnsendableText(f"The text is not valid UTF-8 at character {error.start + 1}.") from None
    if not text.strip():
        return []
    if text.lstrip().startswith("!"):
        raise UnsendableText("The text starts with '!', so an agent would run it as a shell command. Reword it.")
    body = START + text.replace("\r\n", "\n").strip("\r\n").translate(_SYMBOLS).encode()
    pieces, start = [], 0
    while len(body) - start + len(END) > CHUNK_BYTES:
        end = min(start + CHUNK_BYTES, len(body) - 1)
        while body[end] & 0xC0 == 0x80:
            end -= 1
        pieces.append(body[start:end])
        start = end
    return [*pieces, body[start:] + END]


def pause(size: int, windows: bool) -> float:
    """Seconds before Enter. An agent takes an Enter that comes sooner for part of the paste."""
    return 0.5 + size / (64 if windows else 4096) / 1000
