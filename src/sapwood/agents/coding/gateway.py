"""One run of a program. All that it can reach is the relay, and it is paused while it waits for an answer.

The relay passes on its requests to the model, and runs Sapwood's tools, which the program has as shell commands.
"""

import asyncio
import json
import logging
import os
import shlex
import sys
from collections.abc import Mapping
from http import HTTPStatus

from sapwood.agents.coding.programs import Program
from sapwood.agents.coding.upstream import Upstream
from sapwood.agents.interfaces import AgentWorkspace, CommandOutput
from sapwood.models.relay.messages import HttpReply, HttpRequest
from sapwood.models.relay.server import ModelRelay
from sapwood.models.tools import Tool, answer

logger = logging.getLogger(__name__)

# Runs in the sandbox. Its arguments are the relay's port, the tool's path, and the words to give the tool.
CALL_TOOL = """import http.client, os, sys
line = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
line.request("POST", sys.argv[2], os.fsencode(" ".join(sys.argv[3:])), {"x-api-key": os.environ["SAPWOOD_GATEWAY"]})
sys.stdout.buffer.write(line.getresponse().read())"""


async def run_program(
    program: Program,
    upstream: Upstream,
    workspace: AgentWorkspace,
    tools: Mapping[str, Tool],
    instructions: str,
    brief: str,
) -> CommandOutput:
    """What `upstream` or a tool raises ends the program."""
    one_at_a_time = asyncio.Lock()

    async def respond(request: HttpRequest) -> HttpReply:
        tool_name = request.path[1:]
        calls_tool = tool_name in tools
        if not calls_tool and request.path != program.endpoint:
            return HttpReply(HTTPStatus.NOT_FOUND)
        async with one_at_a_time, workspace.paused(relay.port):
            try:
                if calls_tool:
                    return await _call_tool(tools, tool_name, request.body)
                return await upstream.ask(request)
            except Exception as error:
                return await relay.abort(error)

    relay = ModelRelay(respond)
    launch = program.launch(relay.url, relay.dummy_key, instructions)
    script = ['mkdir ~/tools; PATH="$HOME/tools:$PATH"']
    for name in tools:
        script.append(_install_command(name, relay.port))
    script.append(launch.command)
    env = launch.env | {"SAPWOOD_GATEWAY": relay.dummy_key}

    logger.debug("starting %s with a brief of %d characters", program.name, len(brief))
    async with upstream.forwarder:
        running = workspace.run(
            "\n".join(script), brief, relay.serving(), env=env, read=(program.installation(),), port=relay.port
        )
        return await relay.wait_for(running)


async def _call_tool(tools: Mapping[str, Tool], name: str, words: bytes) -> HttpReply:
    """These tools take at most one argument, which is all the words after the command's name."""
    logger.debug("the program calls %s", name)
    arguments = dict.fromkeys(tools[name].required, words.decode(errors="replace"))
    result = await answer(tools, {"function": {"name": name, "arguments": json.dumps(arguments)}})
    return HttpReply(HTTPStatus.OK, f"{result.text}\n".encode(errors="replace"))


def _install_command(tool: str, port: int) -> str:
    """A shell line that makes the tool a command in ~/tools."""
    python = os.path.realpath(sys.executable)
    call = shlex.join([python, "-IS", "-c", CALL_TOOL, str(port), f"/{tool}"])
    script = shlex.quote(f'#!/bin/sh\nexec {call} "$@"')
    return f"printf %s {script} > ~/tools/{tool}; chmod +x ~/tools/{tool}"
