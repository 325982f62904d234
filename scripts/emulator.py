"""Runs ministack on loopback, with IAM and the request size limit enforced."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from scripts.tools import get_tool_bin

_START_TIMEOUT_SECONDS = 60


class Emulator:
    def __init__(self, home: Path, port: int) -> None:
        self.home, self.port = home, port
        self.endpoint = f"http://127.0.0.1:{port}"
        self._pid_file, self._scratch = home / "emulator.pid", home / "scratch"
        self._child: subprocess.Popen[bytes] | None = None  # set only in the starting process

    @classmethod
    def find_running(cls, home: Path) -> Emulator | None:
        """Return the emulator that was started in `home`, on whichever port it uses."""
        process = cls(home, 0)._find_process()
        return cls(home, int(process.environ()["GATEWAY_PORT"])) if process else None

    def get_client_environment(self) -> dict[str, str]:
        """Return environment variables that keep AWS clients from reaching a real account."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "SAM_CLI_TELEMETRY": "0",
        }

    def get_process_environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AWS_", "TURNLOG_", "OTEL_"))
        }
        return inherited | self.get_client_environment()

    def start(self, settings: Mapping[str, str] = {}) -> None:
        python = get_tool_bin("ministack") / "python"
        if self._is_listening():
            raise SystemExit(f"Port {self.port} is in use. Choose another with STACK_PORT=N.")
        self._scratch.mkdir(parents=True, exist_ok=True)
        environment = self.get_process_environment() | {
            "AUTH": "true",
            "BIND_HOST": "127.0.0.1",
            "MINISTACK_HOST": "127.0.0.1",
            "GATEWAY_PORT": str(self.port),
            "SFTP_ENABLED": "0",
            "IOT_MTLS_ENABLED": "0",
            "TMPDIR": str(self._scratch),
            # At start-up, ministack removes other instances' containers from any reachable Docker.
            "DOCKER_HOST": f"unix://{self._scratch}/none",
            **settings,
        }
        log = self.home / "emulator.log"
        with log.open("wb") as output:
            process = self._child = subprocess.Popen(
                [python, "-P", Path(__file__).with_name("ministack_with_limits.py")],
                env=environment,
                cwd=self._scratch,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._pid_file.write_text(str(process.pid))
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not self._is_listening():
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"The emulator did not start. See {log}.")
            time.sleep(0.1)

    def stop(self) -> bool:
        """Kill the emulator and its functions, and return True if it was running."""
        process = self._find_process()
        if process:
            processes = [process, *process.children(recursive=True)]
            for descendant in processes:
                with suppress(psutil.NoSuchProcess):
                    descendant.kill()
            psutil.wait_procs(processes, timeout=3)
        if self._child:
            self._child.poll()
        self._pid_file.unlink(missing_ok=True)
        shutil.rmtree(self._scratch, ignore_errors=True)
        return process is not None

    def _find_process(self) -> psutil.Process | None:
        with suppress(FileNotFoundError, psutil.Error):
            process = psutil.Process(int(self._pid_file.read_text()))
            # The PID may have been reused by another process.
            if process.environ().get("TMPDIR") == str(self._scratch):
                return process
        return None

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
