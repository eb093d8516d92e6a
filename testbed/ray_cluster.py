"""A real Ray cluster on loopback addresses, whose nodes cannot see the driver's repositories."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from testbed.project import AGENT, BIN, Project, wait_for

NODE = 'mount -t tmpfs none "$0" && exec "$@"'


def require_loopback_only():
    """Ray looks for routes to the outside as it starts."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this under `unshare -rn`."
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


class Loopback:
    """A command learns its node's name from $LOGNAME. Nodes share `common` with the driver."""

    def __init__(self):
        require_loopback_only()
        # Short, because Ray's socket paths must fit in about 100 bytes.
        self.common = Path(tempfile.mkdtemp(prefix="ray-")).resolve()
        self.private = self.common / "driver"
        self.private.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.env = {
            "RAY_TMPDIR": str(self.common),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
        }
        self._nodes = {}
        self._started = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self._nodes):
            self.kill(name)
        # A dying node may still be tidying its own files.
        wait_for(lambda: shutil.rmtree(self.common, ignore_errors=True) or not self.common.exists())

    def add(self, name, gpus=(), **variables):
        self._started += 1
        home = self.common / name
        home.mkdir()
        role = ["--address", self.address]
        if self._started == 1:
            role = ["--head", "--port", str(self.port), "--include-dashboard=false", "--disable-usage-stats"]
        ports = 20000 + 100 * self._started
        command = [BIN / "ray", "start", "--block", *role, "--node-ip-address", f"127.0.0.{self._started}"]
        command += ["--num-cpus=1", f"--num-gpus={len(gpus)}", f"--object-store-memory={10**8}"]
        command += [f"--min-worker-port={ports}", f"--max-worker-port={ports + 99}"]
        env = {"PATH": f"{BIN}:{os.defpath}", "HOME": home, "TMPDIR": home, "LOGNAME": name, "PYTHONUNBUFFERED": "1"}
        env |= {"CUDA_VISIBLE_DEVICES": ",".join(gpus), **self.env, **variables}
        # With its own process namespace, a node dies all at once, as a machine does.
        apart = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", NODE, self.private]
        log = self.common / f"{name}.log"
        with log.open("w") as output:
            node = self._nodes[name] = subprocess.Popen([*apart, *command], env=env, stdout=output, stderr=output)
        wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()

    def kill(self, name):
        node = self._nodes.pop(name)
        node.send_signal(signal.SIGKILL)
        node.wait()

    def project(self, name, contents=None, /, *, ideas=(), batch=1, shared=False, **task):
        project = Project(self.common if shared else self.private, contents, name=name, commit=False, **task)
        project.env |= self.env
        project.script = self.common / f"{name}.js"
        project.set_ideas(ideas, batch=batch)
        agent = {"command": f"python -S '{AGENT}' '{project.script}'"}
        project.set_task(coordinator=agent, executor=agent, resources={"ray": self.address})
        project.commit()
        return project
