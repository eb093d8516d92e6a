"""The live view, on a real terminal."""

import shutil
import subprocess

from testbed.project import BIN, Project, set_value, wait_for


def test_a_terminal_gets_the_live_view_and_then_the_summary(tmp_path):
    program = shutil.which("tmux")
    assert program, "This test needs tmux on PATH: apt-get install tmux"
    ideas = [set_value(4), "sleep 600"]
    project = Project(tmp_path, ideas=ideas, budget={"evaluations": 77})
    project.set_ideas(ideas, execute={"insight": "[red]Kept[/red] :smile: \x1b[2Jas typed"})

    def tmux(*arguments):
        command = [program, "-u", "-f", "/dev/null", "-S", "tmux", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=project.env, check=True, capture_output=True, text=True).stdout

    def screen_with(text):
        return wait_for(lambda: text in (screen := tmux("capture-pane", "-p")) and screen)

    run = f"trap : INT; '{BIN}/sapwood' run --attempts 4; echo Ended with $?; sleep 600"
    tmux("new-session", "-d", "-x", "100", "-y", "40", "-c", project.root, run)
    try:
        screen = screen_with("2: round 1")
        for text in ("score 4  on dev, from 1 (+300.0%) in 1 merge", "2 of 4", " of 77", " left ", "1 merged, dev 4"):
            assert text in screen
        assert "[red]Kept[/red] :smile: \ufffd[2Jas typed" in screen
        tmux("send-keys", "C-c")
        screen = screen_with("Ended with 130")
        assert "sapwood resume" in screen
        assert "round 1" not in screen
    finally:
        tmux("kill-server")
