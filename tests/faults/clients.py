"""The two ways to answer and steer, with the same methods. Each returns wire data, or raises `Refused` or `Unknown`."""

from contextlib import contextmanager

import httpx

from permission_system import PermissionSystem, Policy
from permission_system.errors import LedgerError, Refusal


class Refused(Exception):
    """The product says that nothing was done."""


class Unknown(Exception):
    """It may or may not have been done."""


class Direct:
    def __init__(self, name):
        self._name = name
        self._system = PermissionSystem(Policy.from_dict({"permission": {}}), installed_plugins=False)

    def pending(self):
        with _translated():
            return [prompt.to_wire() for prompt in self._system.inbox.pending().items]

    def answer(self, identity, answer):
        with _translated():
            return self._system.inbox.answer(identity, answer, by=self._name, wait=0.5).to_wire()

    def sessions(self):
        with _translated():
            return [session.to_wire() for session in self._system.steering.sessions()]

    def steer(self, session_id, text, **message):
        with _translated():
            return self._system.steering.steer(session_id, text, **message).to_wire()

    def stop(self, session_id, **request):
        with _translated():
            return self._system.steering.stop(session_id, **request).to_wire()


class Http:
    """Each request goes to any one of the servers, so a retry may reach another."""

    def __init__(self, urls, token, random):
        self._urls, self._random = urls, random
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False, verify=False
        )

    def pending(self):
        return self._request("prompts")["items"]

    def answer(self, identity, answer):
        return self._request("prompts/answer", {"identity": identity, "answer": answer})

    def sessions(self):
        return self._request("sessions")

    def steer(self, session_id, text, **message):
        return self._request("sessions/steer", {"text": text, **message}, sessionId=session_id)

    def stop(self, session_id, **request):
        return self._request("sessions/stop", request, sessionId=session_id)

    def _request(self, path, body=None, **query):
        url = f"{self._random.choice(self._urls)}/api/{path}"
        try:
            reply = self._http.request("POST" if body else "GET", url, json=body, params=query)
        except httpx.TransportError as error:
            raise Unknown from error
        if reply.status_code == 503:
            raise Unknown
        if reply.status_code in (404, 409, 410, 429):
            raise Refused(reply.json()["code"])
        assert reply.status_code == 200, reply.text
        return reply.json()


@contextmanager
def _translated():
    try:
        yield
    except LedgerError as error:
        raise Unknown from error
    except Refusal as refusal:
        raise Refused(refusal.code) from refusal
