"""One run of a program. All that it can reach is this server, which holds it still while it waits."""

import asyncio
import json
import os
import shlex
import sys
from collections.abc import Mapping

from sapwood.agents.coding.programs import Program
from sapwood.agents.coding.upstream import Upstream
from sapwood.agents.interfaces import AgentWorkspace, CommandOutput
from sapwood.models.relay.messages import (
    HttpReply,
    HttpRequest,
)
from sapwood.models.relay.server import ModelRelay
from sapwood.models.tools import Tool, answer

CALL_TOOL = """import http.client, os, sys
line = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
line.request("POST", sys.argv[2], os.fsencode(" ".join(sys.argv[3:])), {"x-api-key": os.environ["SAPWOOD_GATEWAY"]})
sys.stdout.buffer.write(line.getresponse().read())"""


async def run_program(
    program: Program, upstream: Upstream, desk: AgentWorkspace, tools: Mapping[str, Tool], instructions: str, brief: str
) -> CommandOutput:
    """What `upstream` or a tool raises ends the program."""
    one_at_a_time = asyncio.Lock()

    async def respond(request: HttpRequest) -> HttpReply:
        name = request.path[1:]
        if name not in tools and request.path != program.endpoint:
            return HttpReply(404)
        async with one_at_a_time, desk.paused(gateway.port):
            try:
                if name not in tools:
                    return await upstream.ask(request)
                arguments = json.dumps(dict.fromkeys(tools[name].required, request.body.decode(errors="replace")))
                text = await answer(tools, {"function": {"name": name, "arguments": arguments}})
                return HttpReply(200, f"{text}\n".encode(errors="replace"))
            except Exception as error:
                return await gateway.abort(error)

    gateway = ModelRelay(respond)
    launch, env = program.launch(gateway.url, gateway.dummy_key, instructions)
    command = "\n".join(
        ['mkdir ~/tools; PATH="$HOME/tools:$PATH"', *(_install(n, gateway.port) for n in tools), launch]
    )
    env |= {"SAPWOOD_GATEWAY": gateway.dummy_key}
    async with upstream.client:
        return await gateway.host(
            desk.run(command, brief, gateway.serving(), env=env, read=(program.installation(),), port=gateway.port)
        )


def _install(tool: str, port: int) -> str:
    call = shlex.join([os.path.realpath(sys.executable), "-IS", "-c", CALL_TOOL, str(port), f"/{tool}"])
    script = shlex.quote(f'#!/bin/sh\nexec {call} "$@"')
    return f"printf %s {script} > ~/tools/{tool}; chmod +x ~/tools/{tool}"
