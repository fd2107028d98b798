"""Turns every failure into a status and `{code, message}`. No message quotes a request's values."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from permission_system.errors import Code, LedgerError, PermissionSystemError, Refusal, TerminalError, UnknownTerminal
from permission_system.server.wire import DoorCode, TurnedAway
from permission_system.text import one_line

_LONGEST_MESSAGE = 1000
_CONFLICT = 409  # the target has moved on: every code that is not listed
_STATUS: dict[Code | DoorCode, int] = {
    "invalid_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "unavailable": 410,
    "too_large": 413,
    "invalid_answer": 422,
    "session_busy": 429,
}


def problem(error: Exception) -> JSONResponse:
    status, code, message = _described(error)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"code": code, "message": one_line(message[:_LONGEST_MESSAGE])}, status, headers)


def handle_failures(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> JSONResponse:
        return problem(error)

    for kind in (PermissionSystemError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, handle)


def _described(error: Exception) -> tuple[int, Code | DoorCode, str]:
    match error:
        case LedgerError():
            return 503, error.code, error.message
        case Refusal() | TurnedAway():
            return _STATUS.get(error.code, _CONFLICT), error.code, error.message
        case RequestValidationError():
            faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
            return 400, "invalid_request", "; ".join(faults).replace("Value error, ", "")
        case UnknownTerminal():
            return 404, "not_found", str(error)
        case TerminalError():
            return 400, "invalid_request", str(error)
        case HTTPException():
            return error.status_code, "not_found" if error.status_code == 404 else "invalid_request", error.detail
    return 500, "outcome_unknown", "The server failed. Its log has the cause"
