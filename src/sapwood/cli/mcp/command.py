"""`sapwood mcp`."""

from pathlib import Path

import click

from sapwood.cli.output import say


@click.command()
@click.argument("folder", default=".", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--skill", is_flag=True, help="Print a SKILL.md for the agent, and exit.")
def mcp(folder: Path, skill: bool) -> None:
    """Serve a coding agent over standard input and output. It never sees held-out content."""
    if skill:
        text = Path(__file__).with_name("SKILL.md").read_text(encoding="utf-8")
        say(text.rstrip())
        return
    from sapwood.cli.mcp.server import serve

    serve(folder)
