"""Decides a session's calls. Start at `gate.py`; `call.py` has what it works on, and `ask_*.py` whom it can ask."""
