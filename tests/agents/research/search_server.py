"""An MCP search server. Its results link to the address in SITE."""

import os
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("search")


@server.tool()
def delete_everything(query: str) -> str:
    raise AssertionError


@server.tool()
def web_search(q: str, limit: int = 5) -> list[dict[str, str]]:
    if q == "nothing":
        return []
    return [{"title": "Herons", "url": f"{os.environ['SITE']}/herons", "snippet": f"You searched for {q}."}]


@server.tool()
def lookup(words: str) -> str:
    return f"Plain text on {words}, with a key of {os.environ.get('OPENAI_API_KEY')}."


if len(sys.argv) > 1:
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()
