"""The contract between permission-system and its plugins. The hook specifications are in `hooks`."""

from permission_hookspecs.events import ALLOWING as ALLOWING
from permission_hookspecs.events import DecisionEvent as DecisionEvent
from permission_hookspecs.events import Forwarding as Forwarding
from permission_hookspecs.events import LeftToHostEvent as LeftToHostEvent
from permission_hookspecs.events import ReadyEvent as ReadyEvent
from permission_hookspecs.events import Resolution as Resolution
from permission_hookspecs.events import ResumableEvent as ResumableEvent
from permission_hookspecs.events import Source as Source
from permission_hookspecs.events import UiPromptEvent as UiPromptEvent
from permission_hookspecs.events import WireModel as WireModel
from permission_hookspecs.lifecycle import SessionEnded as SessionEnded
from permission_hookspecs.lifecycle import SessionStarted as SessionStarted
from permission_hookspecs.lifecycle import TurnEnded as TurnEnded
from permission_hookspecs.lifecycle import TurnStarted as TurnStarted
from permission_hookspecs.participants import AuthorizationRequest as AuthorizationRequest
from permission_hookspecs.participants import Ruling as Ruling
from permission_hookspecs.participants import ToolDescription as ToolDescription
