"""What the providers of this machine's terminals share."""

from abc import ABC, abstractmethod

from permission_hookspecs.terminals import Binding, Process
from permission_system.terminals import processes


class LocalProvider(ABC):
    """Only the foreground process group counts: a suspended or background agent is on the terminal too."""

    @abstractmethod
    def foreground_group(self, binding: Binding) -> int | None: ...

    def foreground(self, binding: Binding) -> Process | None:
        group = self.foreground_group(binding)
        leader = processes.in_group(group, group) if group else None
        return Process(leader.argv, leader.pid) if leader else None

    def confirm(self, binding: Binding) -> list[Process]:
        return [Process(member.argv, member.pid) for member in processes.members(self.foreground_group(binding))]
