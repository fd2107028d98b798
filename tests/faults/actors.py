"""The processes of a fault run: owners, answerers, steerers and a revoker, which use only the public product."""

import gc
import itertools
import logging
import os
import queue
import signal
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from random import Random

import httpx

from faults.clients import Direct, Http, Refused, Unknown
from faults.notes import Notebook
from permission_system import PermissionSystem, Policy
from permission_system.adapters import pauses
from permission_system.errors import LedgerError, PermissionSystemError, Refusal
from permission_system.ledger.database import Ledger
from permission_system.server.tokens import Tokens

REVOKERS_PROJECT = "/usr"
PAUSE = 0.05  # after a failure


class Actor:
    """Runs until it is killed or the file `finish` appears. `options` say what differs between actors of one class."""

    def __init__(self, folder, name, seed, options):
        self.note = Notebook(folder, name)
        self.folder, self.name, self.options = folder, name, options
        self.random = Random(f"{seed} {name}")
        self._numbers = itertools.count()
        self._finish = folder / "finish"
        self._threads = []
        self.going = True

    @classmethod
    def main(cls, *arguments):
        logging.disable()  # failures are the rule here
        actor = cls(*arguments)
        watcher = threading.Thread(target=actor._watch, daemon=True)
        watcher.start()
        actor.begin()
        watcher.join()
        actor.end()

    def _watch(self):
        while not self._finish.exists():
            began = time.monotonic()
            time.sleep(0.1)
            if (late := time.monotonic() - began - 0.1) > 0.2:
                self.note("starved", seconds=late)
        self.going = False

    def end(self):
        for thread in self._threads:
            thread.join()

    def repeat(self, step, *arguments):
        def loop():
            while self.going:
                try:
                    step(*arguments)
                except (LedgerError, Unknown):
                    time.sleep(PAUSE)
                except Exception:
                    self.note("crashed", error=traceback.format_exc())
                    return

        self._threads.append(threading.Thread(target=loop))
        self._threads[-1].start()

    def new_id(self):
        return f"{self.name}-{next(self._numbers)}"

    def chance(self, share):
        return self.random.random() < share


class Owner(Actor):
    sessions = 16

    def begin(self):
        rules = {"bash": {"*": "ask", "ls *": "allow"}}
        policy = Policy.from_dict({"permission": rules, "promptTimeoutMs": self.options["timeout"] * 1000})
        self.system = PermissionSystem(policy, installed_plugins=False)
        self.system.events.on("prompts:closed", lambda event: self.note("announced", ref=event.prompt_id))
        for number in range(self.sessions):
            # Some take over the sessions of the process that they replace.
            prefix = self.name.partition(".")[0] if number % 2 else self.name
            self.repeat(self.run_turn, self.system.session("/", ui="inbox", id=f"{prefix}/{number}"))

    def end(self):
        super().end()
        self.system.close()

    def run_turn(self, session):
        try:
            turn = session.turn()
        except LedgerError:
            self.call(session, None)
            raise
        with turn:
            for _ in range(self.random.randint(1, 12)):
                self.take_messages(turn)
                if turn.stopped or not self.going:
                    break
                if self.call(session, turn.id).resolution == "gate_error":
                    time.sleep(PAUSE)

    def take_messages(self, turn):
        tickets = turn.lease()
        with suppress(Refusal):  # the lease on a ticket lapses if its owner is taken for dead
            if self.chance(0.1):
                turn.nack(*tickets)
                return
            for ticket in tickets:
                self.note("stored", message=ticket.message_id, text=ticket.text, turn=turn.id)
            turn.ack(*tickets)

    def call(self, session, turn_id):
        call = self.new_id()
        program = "ls" if self.chance(0.1) else "./ignore" if self.chance(0.004) else f"./job-{call}"
        self.note("asked", call=call, by_rule=program == "ls", turn=turn_id, timeout=self.options["timeout"])
        decision = self.authorize(session, call, {"command": f"{program} {call}"})
        if decision is None:
            return None
        told = {"allowed": decision.allowed, "resolution": decision.resolution, "reason": decision.reason}
        self.note("decided", call=call, request=decision.request_id, **told)
        return decision

    def authorize(self, session, call, input):
        return session.authorize("bash", input)


class ResumingOwner(Owner):
    """It also works through lanes of keyed calls. So does every other, under the same session ids, at the same time."""

    sessions = 14
    lanes = 2

    def begin(self):
        super().begin()
        for lane in range(self.lanes):
            self.repeat(self.resume, lane)

    def end(self):
        Actor.end(self)
        for lane in range(self.lanes):  # settle what a killed process may have begun
            with self.system.session("/", id=f"keyed/{lane}") as session:
                number = self.place_in(lane)
                while session.key_state(str(number)) in ("waiting", "approved", "refused"):
                    self.resume(lane, number)
        self.system.close()

    def place_in(self, lane):
        return len(list(self.folder.glob(f"lane-{lane}/*")))

    def resume(self, lane, number=None):
        number = self.place_in(lane) if number is None else number
        call, by_rule = f"keyed-{lane}-{number}", number % 10 == 0
        input = {"command": f"{'ls' if by_rule else './ignore' if number % 50 == 1 else f'./job-{call}'} {call}"}
        with self.system.session("/", ui="inbox", id=f"keyed/{lane}") as session:
            if self.chance(0.2):
                with suppress(Refusal):  # each takes the session from the other
                    session.turn()
            self.note("key presented", call=call, by_rule=by_rule, session=session.id)
            decision = session.authorize("bash", input, key=str(number), wait=self.chance(0.7), timeout=3)
            told = {"allowed": decision.allowed, "resolution": decision.resolution, "reason": decision.reason}
            self.note("key decided", call=call, request=decision.request_id, **told)
            if session.key_state(str(number)) in ("used", "denied"):
                (self.folder / f"lane-{lane}").mkdir(exist_ok=True)
                (self.folder / f"lane-{lane}" / str(number)).touch()
            else:
                time.sleep(PAUSE)


class FrameworkRunner(Actor):
    """Keeps two workers, and kills them in turn. They pause runs of each agent framework, and race to resume them."""

    def begin(self):
        from support import paused_runs  # slow, so it is imported once, and only here

        self.frameworks = {each.__name__: each for each in paused_runs.EACH_FRAMEWORK}
        pauses.RESERVATION_SECONDS = 5  # for which a killed worker holds the other up
        gc.freeze()  # or each worker would copy the frameworks' memory
        workers = [self.fork_worker(), self.fork_worker()]
        while self.going:
            until = time.monotonic() + self.random.uniform(3, 12)
            while self.going and time.monotonic() < until:
                time.sleep(0.1)
            self.kill(workers.pop(0))
            workers += [self.fork_worker()] if self.going else []
        for worker in workers:
            self.kill(worker)

    def kill(self, worker):
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)

    def fork_worker(self):
        name, parent = self.new_id(), os.getpid()
        if pid := os.fork():
            return pid
        try:
            self.name, self.random = name, Random(name)
            self.system = PermissionSystem(Policy.from_dict({"permission": {"*": "ask"}}), installed_plugins=False)
            self.repeat(self.run_framework)
            while os.getppid() == parent:
                time.sleep(0.5)
        finally:
            os._exit(1)

    def run_framework(self):
        """Resume the oldest run that any worker has paused, or else start one."""
        time.sleep(0.5)
        (queue := self.folder / "paused").mkdir(exist_ok=True)
        file = min(
            queue.iterdir(),
            default=queue / f"{time.time():.3f} {self.new_id()} {self.random.choice([*self.frameworks])}",
        )
        _, call, name = file.name.split()
        (own := self.folder / "runs" / call).mkdir(parents=True, exist_ok=True)
        saved = None
        with suppress(FileNotFoundError):
            saved = file.read_text()
        if saved is None and any(own.iterdir()):
            return  # the other process has just finished it
        if saved and self.system.inbox.pending(session_id=f"paused/{call}").total and self.chance(0.9):
            return  # resuming it early would only pause it again
        with self.system.session("/", ui="inbox", id=f"paused/{call}") as session:
            ran = partial(self.note, "tool ran", call=call, framework=name)
            agent = self.frameworks[name](session, own, f"./job-{call} {call}", in_tool=lambda _: ran())
            try:
                ended = agent.run(saved)
            except pauses.AlreadyResumed:
                file.unlink(missing_ok=True)
                return
            except Exception as error:  # an outage, or the other process has taken the session
                if not any(isinstance(each, PermissionSystemError) for each in (error, error.__cause__)):
                    raise
                return
        if not ended.is_paused:
            file.unlink(missing_ok=True)
        elif saved is None:
            (own / "saved").write_text(ended.saved)
            (own / "saved").rename(file)


class ForkingOwner(Owner):
    """While its other sessions ask, its main thread forks workers and gets Ctrl-C in the middle of calls."""

    sessions = 2
    may_interrupt = False

    def begin(self):
        super().begin()
        signal.signal(signal.SIGALRM, self.press_ctrl_c)
        session = self.system.session("/", ui="inbox")
        while self.going:
            if self.chance(0.2):
                self.fork_worker(session)
            else:
                self.call(session, None)
            time.sleep(PAUSE)

    def fork_worker(self, session):
        name = self.new_id()
        if pid := os.fork():
            status = os.waitpid(pid, 0)[1]
            return self.note("crashed", error=f"{name} ended with {status}") if status else self.note("forked")
        try:
            self.name = name  # so its calls have ids of their own
            self.call(session, None)
            os._exit(0)
        finally:
            os._exit(1)

    def authorize(self, session, call, input):
        if threading.current_thread() is not threading.main_thread() or self.chance(0.5):
            return super().authorize(session, call, input)
        try:
            self.may_interrupt = True
            signal.setitimer(signal.ITIMER_REAL, 10 ** self.random.uniform(-4, -1))
            decision = super().authorize(session, call, input)
            self.may_interrupt = False
            return decision
        except KeyboardInterrupt:
            return self.note("interrupted", call=call)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def press_ctrl_c(self, *_):
        if self.may_interrupt:
            self.may_interrupt = False
            raise KeyboardInterrupt


class Revoker(Actor):
    """Makes grants and tokens, and tries each before and after revoking it."""

    def begin(self):
        self.system = PermissionSystem(Policy.from_dict({"permission": {"*": "ask"}}), installed_plugins=False)
        self.repeat(self.revoke_grant, self.system.session(REVOKERS_PROJECT, ui=None))
        self.repeat(self.revoke_token, httpx.Client(timeout=60, trust_env=False, verify=False))

    def revoke_grant(self, session):
        command, grants = f"./{self.new_id()}", self.system.grants
        id = grants.add("project", "bash", command, project=REVOKERS_PROJECT).id
        self.revoke("grant", grants.revoke, id, lambda: session.authorize("bash", {"command": command}).allowed)

    def revoke_token(self, http):
        def is_accepted():
            with suppress(httpx.TransportError):
                url = f"{self.random.choice(self.options['urls'])}/api/prompts?limit=1"
                return http.get(url, headers={"Authorization": f"Bearer {secret}"}).status_code == 200
            return False

        with Ledger() as ledger:
            secret = Tokens(ledger).create(name := self.new_id(), "approver")
            self.revoke("token", Tokens(ledger).revoke, name, is_accepted)

    def revoke(self, kind, revoke, id, is_accepted):
        before = is_accepted()
        revoke(id)
        self.note("revoked", kind=kind, id=id, accepted_before=before, accepted_after=is_accepted())
        time.sleep(0.3)


class Client(Actor):
    def connect(self):
        self.client = Http(**self.options, random=self.random) if self.options else Direct(self.name)

    def attempt(self, what, details, action, *arguments, **options):
        """Tries again, as the same operation, while the outcome is unknown; and now and then although it is known."""
        self.note(f"{what} tried", **details)
        for _ in range(20):
            try:
                reply = action(*arguments, **options)
            except Refused as refused:
                self.note(f"{what} refused", code=str(refused), **details)
                return
            except Unknown:
                time.sleep(PAUSE)
                continue
            self.note(f"{what} acknowledged", reply=reply, **details)
            if not self.chance(0.05):
                return


class Answerer(Client):
    def begin(self):
        self.connect()
        self.cards = queue.Queue(2)
        self.repeat(self.look)
        for _ in range(4):
            self.repeat(self.answer)

    def look(self):
        """Answerers take prompts at random, so that they often race for one."""
        cards = [each for each in self.client.pending() if each["state"] == "pending"]
        cards = [each for each in cards if not each["question"]["value"].startswith("./ignore")]
        with suppress(queue.Full):
            for card in self.random.sample(cards, (len(cards) + 1) // 2):
                self.cards.put(card, timeout=0.2)
        time.sleep(0.01)

    def answer(self):
        with suppress(queue.Empty):
            card = self.cards.get(timeout=0.2)
            allow = {"action": "allow", "scope": "project" if self.chance(0.02) else "once"}
            answer = allow if self.chance(0.5) else {"action": "deny", "reason": self.new_id()}
            details = {"call": card["question"]["value"].split()[1], "answer": answer}
            self.attempt("answer", details, self.client.answer, card["identity"], answer)


class Steerer(Client):
    def begin(self):
        self.connect()
        self.repeat(self.send_round)

    def send_round(self):
        sessions = [each for each in self.client.sessions() if not each["sessionId"].startswith("paused/")]
        for session in self.random.sample(sessions, min(len(sessions), 30)):
            self.send(session)
        time.sleep(0.01)

    def send(self, session):
        id, message = session["sessionId"], self.new_id()
        options = {
            "message_id": message,
            "placement": "next_turn" if self.chance(0.2) else "current_turn",
            "guard": session["guard"] if self.chance(0.1) else None,
        }
        self.attempt("steer", {"message": message}, self.client.steer, id, f"Do {message}", **options)
        if self.chance(0.06):
            turn = session["turnId"] if self.chance(0.2) else None
            target = {"turn_id": turn} if turn else {"message_id": message}
            self.attempt("stop", {"session": id}, self.client.stop, id, operation_id=message, **target)
