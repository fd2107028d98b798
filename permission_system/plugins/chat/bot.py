"""The running service: it hears the ledger's events and the chat service, and decides what each person is sent."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from itertools import islice

from permission_hookspecs import channels
from permission_hookspecs.lifecycle import TurnEnded
from permission_hookspecs.tenants import reaches
from permission_system.concurrency import in_background
from permission_system.console.wording import ref_of
from permission_system.errors import LedgerError, Refusal
from permission_system.inbox.form_models import Form
from permission_system.ledger.models import Guard, SessionInfo
from permission_system.plugins.chat import ChatSettings, actions, layout
from permission_system.plugins.chat.accounts import Pairings, Person, load_account, messenger_class
from permission_system.plugins.chat.layout import Item
from permission_system.plugins.chat.messages import ChatError, ChatMessage, Incoming, MessagePart, Messenger, cut
from permission_system.plugins.chat.outbox import FIRST_BACK_OFF, LONGEST_BACK_OFF, Outbox, Post
from permission_system.server.service_context import Service

BURST, BURST_SECONDS = 4, 30.0  # after so many unanswered messages in so short a time, the rest are grouped
ENDINGS_EVERY = 20.0  # seconds between two notices of ended turns to one person
OLDEST_ENDING = 3600.0  # seconds; after a longer outage it is no news
MOST_WORKING = 10  # unasked notices of running turns, at one time

_TICK = 1.0
_REMEMBERED = 100  # ids of taps and texts, which both services may deliver twice
_MOST_LAST_MESSAGES = 500
_OF_PROMPTS = (channels.PROMPT_OPENED, channels.PROMPT_CLOSED, channels.PROMPT_CHANGED)
_OF_FORMS = (channels.FORM_PUBLISHED, channels.FORM_CLOSED, channels.FORM_CHANGED)
_OF_TURNS = (channels.SESSION_CHANGED, channels.TURN_ENDED, channels.MESSAGE_ADMISSION)

log = logging.getLogger("permission_system.chat")


def run(service: Service, settings: ChatSettings) -> None:
    """Serve the bot that is set up under the service's name. Given other tokens, it connects again."""
    news = LedgerNews()
    following = in_background(news.follow, service)
    while not service.stopping.is_set() and (account := load_account(service.name)):
        with closing(messenger_class(service.name)(account.tokens, account.api_url)) as messenger:
            bot = ChatBot(service, messenger, settings, news)
            bot.serve(following, lambda: load_account(service.name) == account)


class LedgerNews:
    """What other threads have learnt from the ledger since the bot last looked."""

    def __init__(self) -> None:
        self.arrived = threading.Event()
        self.items_changed = True
        self.endings: list[TurnEnded] = []
        self.last_messages: dict[str, str] = {}  # by session, from the end of its latest turn
        self.late_refusals: list[tuple[Person, str]] = []

    def follow(self, service: Service) -> None:
        try:
            for event in service.events(*_OF_PROMPTS, *_OF_FORMS, *_OF_TURNS):
                if event.channel not in _OF_TURNS:
                    self.items_changed = True
                elif isinstance(event.payload, TurnEnded) and event.time > time.time() - OLDEST_ENDING:
                    self._add_ending(event.payload)
                self.arrived.set()
        finally:
            self.arrived.set()

    def add_refusal(self, person: Person, text: str) -> None:
        self.late_refusals.append((person, text))
        self.arrived.set()

    def _add_ending(self, ended: TurnEnded) -> None:
        self.last_messages.pop(ended.session_id, None)
        if ended.last_message:
            self.last_messages[ended.session_id] = ended.last_message
        if len(self.last_messages) > _MOST_LAST_MESSAGES:
            del self.last_messages[next(iter(self.last_messages))]
        self.endings.append(ended)


class ChatBot:
    """One connection to a chat service. One thread receives and another sends, and they take turns under a lock."""

    def __init__(self, service: Service, messenger: Messenger, settings: ChatSettings, news: LedgerNews) -> None:
        self._service = service
        self._messenger = messenger
        self._settings = settings
        self._news = news
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._pairings = Pairings(service.state)
        self._outbox = Outbox(service.state, messenger, settings.messages_per_second)
        self._drafts = actions.Drafts()
        self._waiting: dict[str, Item] = {}
        self._sessions: dict[str, SessionInfo] = {}
        self._working_since: dict[tuple[str, str, int], float] = {}
        self._endings: dict[str, dict[str, None]] = {}  # for each user, the sessions whose end is yet to be told
        self._ending_told: dict[str, float] = {}
        self._receiving_problem: str | None = None
        self._reported: str | None = ""  # so that the first report replaces that of an earlier run
        self._away = False
        self._due = 0.0  # when to look again even without news

    def serve(self, following: Future[None], is_current: Callable[[], bool]) -> None:
        receiving = in_background(self._receive)
        self._news.items_changed = True
        try:
            while not self._service.stopping.is_set() and is_current():
                for helper in (following, receiving):
                    if helper.done():
                        helper.result()
                away = self._service.system.inbox.away().on
                if self._news.arrived.is_set() or time.time() >= self._due or away != self._away:
                    self._news.arrived.clear()
                    with self._lock:
                        self._away, self._due = away, math.inf
                        self._update()
                self._news.arrived.wait(min(self._due - time.time(), _TICK))
        finally:
            self._closing.set()

    # Receiving

    def _receive(self) -> None:
        back_off = FIRST_BACK_OFF
        while not self._closing.is_set():
            try:
                arrived = self._messenger.receive()
            except ChatError as error:
                self._set_receiving_problem(str(error))
                self._closing.wait(error.retry_after or back_off)
                back_off = min(2 * back_off, LONGEST_BACK_OFF)
                continue
            self._set_receiving_problem(None)
            back_off = FIRST_BACK_OFF
            for incoming in arrived:
                while not self._try_to_handle(incoming):
                    self._closing.wait(_TICK)

    def _try_to_handle(self, incoming: Incoming) -> bool:
        """False while the ledger is down. Slack would not deliver it again."""
        try:
            with self._lock:
                if not self._closing.is_set():
                    self._handle(incoming)
        except LedgerError as error:
            log.info("%s", error)
            return False
        return True

    def _set_receiving_problem(self, problem: str | None) -> None:
        if problem != self._receiving_problem and not self._closing.is_set():
            self._receiving_problem = problem
            self._news.arrived.set()
            if problem:
                log.warning("%s", problem)

    def _handle(self, incoming: Incoming) -> None:
        """A stranger gets no reply of any kind."""
        if incoming.action is None and incoming.message_id is None and (paired := self._pairings.redeem(incoming)):
            self._endings.pop(paired.user, None)  # of an earlier pairing, which may have had other tenants
            self._outbox.add(paired, "help", text=f"Paired as {paired.name}")
        elif not (person := self._pairings.sender_of(incoming)) or incoming.id in self._service.state.get("seen", ()):
            return
        else:
            self._act(person, incoming)
        with suppress(LedgerError):  # it has been acted on, and must not be tried again
            self._service.state["seen"] = [*self._service.state.get("seen", ()), incoming.id][-_REMEMBERED:]
        self._news.items_changed = True
        self._news.arrived.set()

    def _act(self, person: Person, incoming: Incoming) -> None:
        by = f"{person.name} ({self._messenger.title})"
        service, tell_later = self._service.within(person.tenants), partial(self._news.add_refusal, person)
        acting = actions.PersonActions(service, self._outbox, self._drafts, person, by, tell_later)
        try:
            if incoming.action is None:
                acting.text(incoming)
                return
            remark = acting.tap(incoming)
            with suppress(ChatError):  # as for a tap that was made while no server ran
                self._messenger.acknowledge(incoming, remark and cut(remark, 200))
        except Refusal:
            raise
        except Exception as error:  # after a crash it would be delivered again, and again
            log.warning("A message from %s could not be handled: %s", by, type(error).__name__)
            self._outbox.add(person, "refusal", text=actions.NOT_HANDLED)

    # Deciding what to send

    def _look_again(self, seconds: float) -> None:
        self._due = min(self._due, time.time() + seconds)

    def _update(self) -> None:
        try:
            known_endings = len(self._news.endings)  # the sessions read next may show a later one's turn as running
            self._read_ledger()
            people = self._pairings.people()
            self._outbox.prune(people, lambda post: not self._waiting.keys().isdisjoint([post.ref, *post.refs]))
            endings = [self._news.endings.pop(0) for _ in range(known_endings)]
            while self._news.late_refusals:
                if (refused := self._news.late_refusals.pop(0))[0] in people:
                    self._outbox.add(refused[0], "refusal", text=refused[1])
            for person in people:
                self._announce_items(person)
                self._announce_working(person)
                self._announce_endings(person, endings)
                self._look_again(self._outbox.deliver(person, partial(self._lay_out, person)))
            for key in [key for key in self._drafts if not (post := self._outbox.get(key)) or post.final]:
                del self._drafts[key]
            if (problem := self._receiving_problem or self._outbox.problem) != self._reported:
                self._service.report(problem)
                self._reported = problem
        except LedgerError as error:
            log.info("%s", error)
            self._news.items_changed = True
            self._look_again(_TICK)

    def _read_ledger(self) -> None:
        if self._news.items_changed:
            self._news.items_changed = False
            self._waiting = {ref_of(each): each for each in actions.waiting_items(self._service)}
        self._sessions = {each.session_id: each for each in self._service.sessions()}
        working = (_turn_of(each) for each in self._sessions.values() if each.turn_state == "running")
        self._working_since = {turn: self._working_since.get(turn, time.time()) for turn in working}

    def _announce_items(self, person: Person) -> None:
        """A message for each, except in a burst. Grouped ones get theirs, silently, as the others are answered."""
        posts = self._outbox.of(person)
        cards = [post for post in posts if post.ref in self._waiting]
        for post in posts:
            if post.kind == "group" and post.delivery == "unsure":  # a list is better sent twice than lost
                post.delivery = "due"
        groups = [post for post in posts if post.kind == "group" and not post.final]
        grouped = {ref for group in groups for ref in group.refs}
        live = [post for post in cards if post.is_live]
        sent, shown = {post.ref for post in cards}, {post.ref for post in live}
        unanswered = [
            post.created if post.delivery == "sent" else time.time()
            for post in live
            if layout.is_open(self._waiting[post.ref])
        ]
        for_group = []
        theirs = (each for each in self._waiting.items() if reaches(person.tenants, each[1].identity.session_id))
        for ref, item in islice(theirs, actions.MOST_IN_GROUP):
            if ref in shown or not layout.is_open(item) or not self._is_due(item):
                continue
            in_the_way = [at for at in unanswered if ref in grouped or at > time.time() - BURST_SECONDS]
            if ref not in sent and len(in_the_way) < BURST:
                actions.add_card(self._outbox, person, item, silent=ref in grouped)
                unanswered.append(time.time())
            elif ref not in grouped:  # also one whose message may or may not have arrived
                for_group.append(ref)
        last = groups[-1] if groups else None
        is_recent = last and last.is_live and last.created > time.time() - BURST_SECONDS
        if for_group and last and is_recent and len(last.refs) + len(for_group) <= actions.MOST_IN_GROUP:
            last.refs = [*last.refs, *for_group]
            self._outbox.save(last)
        elif for_group:
            self._outbox.add(person, "group", refs=for_group)

    def _is_due(self, item: Item) -> bool:
        """Someone at the desk answers the agent's own dialog, and needs no message about it."""
        if self._away or isinstance(item, Form) or not (item.needs_confirmation or item.dialog_only):
            return True
        return self._has_passed(item.created + self._settings.desk_delay_seconds)

    def _has_passed(self, moment: float) -> bool:
        if (remaining := moment - time.time()) > 0:
            self._look_again(remaining)
        return remaining <= 0

    def _tells_of_turns(self) -> bool:
        return self._settings.notices == "always" or (self._settings.notices == "away" and self._away)

    def _announce_working(self, person: Person) -> None:
        if not self._tells_of_turns():
            return
        notices = [post for post in self._outbox.of(person) if post.kind in ("agent", "working")]
        told = {(it.guard.session_id, it.guard.runtime_epoch, it.guard.run) for it in notices if it.guard}
        blocked = {item.identity.session_id for item in self._waiting.values() if not isinstance(item, Form)}
        theirs = (each for each in self._working_since.items() if reaches(person.tenants, each[0][0]))
        for turn, since in islice(theirs, MOST_WORKING):
            is_new = turn not in told and turn[0] not in blocked
            if is_new and self._has_passed(since + self._settings.working_after_seconds):
                self._outbox.add(person, "working", guard=self._sessions[turn[0]].guard, silent=True)

    def _announce_endings(self, person: Person, endings: list[TurnEnded]) -> None:
        """Those that come close together share one message, and an agent that works again is left out."""
        written_to = [post.guard for post in self._outbox.of(person) if post.kind == "ticket" and post.guard]
        untold = self._endings.setdefault(person.user, {})
        for ended in endings:
            is_wanted = self._tells_of_turns() or any(self._took_message(ended, guard) for guard in written_to)
            if is_wanted and ended.why != "stopped" and reaches(person.tenants, ended.session_id):
                untold[ended.session_id] = None
        if any(post.kind in ("ended", "agents") and post.is_due for post in self._outbox.of(person)):
            self._look_again(_TICK)  # during an outage they add up to one message
            return
        if not untold or not self._has_passed(self._ending_told.get(person.user, 0) + ENDINGS_EVERY):
            return
        ids = [id for id in untold if id not in self._sessions or self._sessions[id].turn_state == "idle"]
        if len(ids) == 1:
            with suppress(Refusal):
                self._outbox.add(person, "ended", guard=actions.session_of(self._service, ids[0]).guard)
        elif ids:
            title = f"{len(ids)} agents have ended their turns"
            self._outbox.add(person, "agents", refs=ids[: actions.MOST_AGENTS], text=title)
        if ids:
            self._ending_told[person.user] = time.time()
        untold.clear()

    def _took_message(self, ended: TurnEnded, sent_with: Guard) -> bool:
        """A message goes to the turn that its guard names or, if the agent was idle, to the one after."""
        if sent_with.session_id != ended.session_id:
            return False
        if sent_with.turn_id:
            return sent_with.turn_id == ended.turn_id
        now = self._service.session(ended.session_id)
        return now is not None and now.guard.run == sent_with.run + 1

    # Laying out

    def _lay_out(self, person: Person, post: Post) -> ChatMessage | None:
        """None if it need not be sent any more."""
        try:
            if post.kind in ("prompt", "form"):
                return self._item_message(post)
            return self._group_message(person, post) if post.kind == "group" else self._notice(person, post)
        except Refusal as refusal:
            if refusal.code != "not_found":
                raise
            return layout.note("The agent is gone")
        except Exception as error:  # one odd prompt must not keep the others from being sent
            log.warning("A message about a %s could not be laid out: %s", post.kind, type(error).__name__)
            return layout.note("Something is waiting that cannot be shown here. Use the inbox")

    def _item_message(self, post: Post) -> ChatMessage | None:
        item = self._waiting.get(post.ref) or actions.item_of(self._service, post)
        if item and layout.is_open(item):
            return layout.of_item(item, self._drafts.of(post, item), post.attached)
        return layout.of_ending(item) if post.delivery == "sent" or post.attached else None

    def _group_message(self, person: Person, post: Post) -> ChatMessage | None:
        shown = {it.ref for it in self._outbox.of(person) if it.is_live and it.created >= post.created}
        items = [
            (at, self._waiting[ref]) for at, ref in enumerate(post.refs) if ref in self._waiting and ref not in shown
        ]
        return layout.of_group(items) if items or post.delivery == "sent" else None

    def _notice(self, person: Person, post: Post) -> ChatMessage | None:
        match post.kind:
            case "agents":
                sessions = [(at, self._session(id)) for at, id in enumerate(post.refs)]
                return layout.of_agents(sessions, post.text, self._news.last_messages)
            case "refusal":  # its words may quote a plugin
                return layout.note("That did not work", MessagePart(text=cut(post.text, 1000), block=True))
            case "help":
                return layout.of_help(post.text, self._messenger.how_to_reply, away=person.tenants is None)
        return self._agent_notice(post, post.guard) if post.guard else layout.note(post.text)

    def _agent_notice(self, post: Post, shown: Guard) -> ChatMessage | None:
        session = self._session(shown.session_id)
        is_same = actions.is_same_turn(shown, session)
        match post.kind:
            case "steer":
                return layout.of_steering(session)
            case "ticket":
                return layout.of_ticket(session, self._service.system.steering.ticket(session.session_id, post.ref))
            case "unsent":
                offers = is_same and not session.closed and session.turn_state != "stopping"
                return layout.of_unsent(session, post.text, offers=offers and len(post.text) <= actions.LONGEST_KEPT)
        if is_same and not (session.closed and shown.turn_id):
            return layout.of_agent(
                session, self._news.last_messages.get(session.session_id), ended=post.kind == "ended"
            )
        is_news = post.delivery == "sent" or post.kind == "agent"
        return layout.of_past_turn(session, stopped_by=post.text) if is_news else None

    def _session(self, id: str) -> SessionInfo:
        return self._sessions.get(id) or actions.session_of(self._service, id)


def _turn_of(session: SessionInfo) -> tuple[str, str, int]:
    return session.session_id, session.runtime_epoch, session.guard.run
