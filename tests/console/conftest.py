from support.consoles import agent, project, terminal

__all__ = ["agent", "project", "terminal"]
