"""Real processes that do not each spend seconds on imports: they are forked from one server."""

import multiprocessing
import os
import signal
import sys
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

COMMAND = "from seqgym.cli.main import main; main()"


def start_server():
    """SB3's SubprocVecEnv forks from it too."""
    forkserver.set_forkserver_preload(["tests.preloaded"])
    with mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[1])):
        forkserver.ensure_running()


class Forked:
    """Like `subprocess.Popen` of `python -c CODE ARGUMENTS`, with both outputs in one pipe."""

    def __init__(self, code, *arguments, cwd=None, **variables):
        start_server()
        context = multiprocessing.get_context("forkserver")
        self._output, end = context.Pipe(duplex=False)
        variables = {**os.environ, **{name: str(value) for name, value in variables.items()}}
        given = (end, code, [*map(str, arguments)], cwd or Path.cwd(), variables)
        self._process = context.Process(target=_run, args=given)
        self._process.start()
        end.close()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def output(self):
        """Wait for its end."""
        shown = b""
        while self._output.poll(120) and (more := os.read(self._output.fileno(), 2**16)):
            shown += more
        self._process.join(10)
        return shown.decode()


def _run(output, code, arguments, folder, variables):
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    output.close()
    sys.stdout, sys.stderr = (os.fdopen(stream, "w", 1, closefd=False) for stream in (1, 2))
    os.chdir(folder)
    os.environ.update(variables)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    sys.argv[1:] = arguments
    exec(code, {"__name__": "__main__"})
