"""The process that does one long job for the MCP server. No error leaves it unscreened.

Its arguments are the job's name, its own arguments as JSON, and a descriptor. To that it writes a `Message` a line.
"""

import asyncio
import json
import signal
import sys
from pathlib import Path
from typing import Any, Literal, TextIO, TypedDict

import sapwood
from sapwood.store.documents import Json
from sapwood.store.events import Event, Notice, SessionBegan
from sapwood.store.state import RunState

Job = Literal["init", "doctor", "ask", "run", "resume"]


class Message(TypedDict, total=False):
    # As soon as a run has begun.
    run: str
    # One of these at the end.
    result: Json
    error: str


def main() -> None:
    # A server that was started in the background would hand down its deafness to the signal that cancels a job.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    job, arguments, descriptor = sys.argv[1:]
    with open(int(descriptor), "w") as messages:
        try:
            _send(messages, Message(result=_work(job, json.loads(arguments), messages)))
        except (sapwood.RunFailedError, sapwood.RunInterrupted) as stop:
            _send(messages, Message(result={"run": stop.summary["run"]}))
        except sapwood.SapwoodError as error:
            _send(messages, Message(error=error.screened))
        except OSError as error:
            _send(messages, Message(error=str(error)))


def _work(job: str, arguments: dict[str, Any], messages: TextIO) -> Json:
    def announce(state: RunState, event: Event | Notice) -> None:
        if isinstance(event, SessionBegan):
            _send(messages, Message(run=state.id))

    match job:
        case "init":
            return sapwood.init(**arguments)
        case "ask":
            return sapwood.ask(**arguments)
        case "doctor":
            return _doctor(arguments)
        case "run":
            return {"run": sapwood.run(watch=announce, **arguments)["run"]}
        case "resume":
            return {"run": sapwood.resume(watch=announce, **arguments)["run"]}
    raise ValueError(f"there is no job {job!r}")


def _doctor(arguments: dict[str, Any]) -> Json:
    from sapwood.commands.doctor import examine
    from sapwood.engine.project import find_project

    project = find_project(Path.cwd(), None, arguments)
    checks = asyncio.run(examine(project, lambda _: None, screened=True))
    return {"ok": all(check["ok"] for check in checks), "checks": checks}


def _send(messages: TextIO, message: Message) -> None:
    print(json.dumps(message), file=messages, flush=True)


if __name__ == "__main__":
    main()
