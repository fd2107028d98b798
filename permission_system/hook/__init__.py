"""The command hook of Claude Code, Codex and Gemini CLI: a thin client, and the resident process behind it."""
