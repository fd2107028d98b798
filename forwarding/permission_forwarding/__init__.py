"""The file protocol by which a subagent asks its parent. It knows no policy."""
