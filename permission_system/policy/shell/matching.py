from collections.abc import Sequence

from permission_system.policy.accesses import Command, Pipeline
from permission_system.policy.layers import Rule
from permission_system.policy.rules import NameRules


class CommandRules(NameRules):
    def __init__(self, rules: Sequence[Rule], home: str) -> None:
        super().__init__(rules)

    def last(self, command: Command):
        return super().last([command.plain], []), ()

    def feared(self, command: Command, best: int) -> None:
        return None

    def spanning(self, pipeline: Pipeline) -> None:
        return None
