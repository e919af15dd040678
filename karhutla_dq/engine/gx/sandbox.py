"""Runs code that may leak, hang or crash in a process of its own, under caps, with none of the caller's variables.

A supervisor does the slow imports once, and forks a fresh worker for each job. It never sees a row or a user's code.
The worker reads its tasks and an Arrow stream from a socket, and writes a line of JSON for each task. Its standard
streams lead nowhere, since what it prints may quote a row.
"""

import atexit
import json
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from karhutla_dq import environment
from karhutla_dq.backends.source import query_errors
from karhutla_dq.errors import ConfigError
from karhutla_dq.rules.failure import ErrorCode, RuleError

if TYPE_CHECKING:
    import pyarrow as pa

Rows = Callable[[], "pa.RecordBatchReader"]
Job = Callable[["pa.RecordBatchReader"], Callable[[Any], Any]]
"""Takes the rows, and gives the function that answers one task."""


class _Cap(NamedTuple):
    variable: environment.Variable
    rlimit: int | None = None
    unit: int = 1
    signs: tuple[str, ...] = ()
    """How it shows in a traceback. GX catches every exception, and keeps only that text."""


_CAPS = {
    # Not RLIMIT_AS, which also counts libraries, and addresses that allocators only reserve.
    ErrorCode.MEMORY_CAP: _Cap(
        environment.GX_MEMORY, resource.RLIMIT_DATA, 2**20, ("MemoryError", "[Errno 12]", "bad_alloc")
    ),
    ErrorCode.OPEN_FILES_CAP: _Cap(environment.GX_OPEN_FILES, resource.RLIMIT_NOFILE, 1, ("[Errno 24]",)),
    ErrorCode.FILE_SIZE_CAP: _Cap(environment.GX_FILE_SIZE, resource.RLIMIT_FSIZE, 2**20, ("[Errno 27]",)),
    ErrorCode.TIMED_OUT: _Cap(environment.GX_TIMEOUT),
}
_INHERITED = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH", "PYTHONHOME")
_SET = {
    "GX_ANALYTICS_ENABLED": "false",
    # Threads do not survive a fork, and Arrow's own allocator would claim a gigabyte of the cap at once.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}

_idle: dict[str, list["_Supervisor"]] = {}


def run_sandboxed(module: str, rows: Rows, tasks: Sequence[Any]) -> list[Any]:
    """Each task's answer, or its RuleError. Run as a program, `module` must call `supervise`."""
    limits = _limits()
    answers: list[Any] = []
    with _supervisor(module) as supervisor:
        while len(answers) < len(tasks):
            answers += _attempt(supervisor, limits, rows, tasks[len(answers) :])
    return answers


def failure(message: str, trace: str) -> RuleError:
    """The error for an exception, given its traceback."""
    reached = [code for code, cap in _CAPS.items() if any(sign in trace for sign in cap.signs)]
    return RuleError(reached[0] if reached else ErrorCode.ENGINE_FAILED, message[:500])


def _limits() -> dict[ErrorCode, int]:
    if (backend := environment.GX_BACKEND.value).strip() != "local":
        raise ConfigError(f"DQ_EXECUTOR_BACKEND is {backend!r}, and the only backend is 'local'")
    limits = {}
    for code, cap in _CAPS.items():
        written = cap.variable.value.strip()
        if not (written.isdecimal() and len(written) <= 8 and int(written)):
            raise ConfigError(f"{cap.variable.name} is {written!r}: give a whole number from 1 to 99999999")
        limits[code] = int(written)
    return limits


def _attempt(supervisor: "_Supervisor", limits: Mapping[ErrorCode, int], rows: Rows, tasks: Sequence[Any]) -> list[Any]:
    """The answers of one worker. One that has reached a cap is not asked again, since it may hold what it took."""
    replies: list[Any] = []  # The first says that the rows have arrived.
    code = ErrorCode.ENGINE_FAILED
    with supervisor.fork() as channel, channel.makefile("rb") as lines:
        channel.settimeout(limits[ErrorCode.TIMED_OUT])
        try:
            with suppress(BrokenPipeError, ConnectionResetError):  # The worker has ended, and may have said why.
                _send_job(channel, {"limits": limits, "path": _path(), "tasks": tasks}, rows)
            while len(replies) <= len(tasks):
                reply = _reply(lines.readline())
                if isinstance(reply, RuleError) and reply.code in _CAPS:
                    code = reply.code
                    break
                replies.append(reply)
        except TimeoutError:
            code = ErrorCode.TIMED_OUT
        except (ConnectionError, EOFError):
            pass
    status = supervisor.end_worker()
    if len(replies) > len(tasks):
        return replies[1:]
    if replies and isinstance(replies[0], RuleError):
        return replies[:1] * len(tasks)
    if status == -signal.SIGXFSZ:
        code = ErrorCode.FILE_SIZE_CAP
    if code in _CAPS:
        cause = f"it reached the cap {_CAPS[code].variable.name}={limits[code]}"
    elif status >= 0:
        cause = f"its process exited with status {status}"
    else:
        cause = f"its process was ended by signal {-status} ({signal.strsignal(-status)})"
        cause += f", as native code can be at the cap DQ_EXECUTOR_MEMORY_MB={limits[ErrorCode.MEMORY_CAP]}"
    if not replies:
        return [RuleError(code, f"while the rows were loaded, {cause}")] * len(tasks)
    return [*replies[1:], RuleError(code, cause)]


def _reply(line: bytes) -> Any:
    try:
        code, reply = json.loads(line)
        return RuleError(ErrorCode(code), str(reply)) if code else reply
    except (ValueError, TypeError):
        raise EOFError from None


def _send_job(channel: socket.socket, job: Mapping[str, Any], rows: Rows) -> None:
    import pyarrow as pa

    # A source's lost connection must not pass for the worker's, or half a table would be judged.
    def batches() -> Iterator[pa.RecordBatch]:
        with query_errors():
            yield from reader

    channel.sendall(json.dumps(job).encode() + b"\n")
    with query_errors():
        reader = rows()
    with closing(reader), channel.makefile("wb") as sink, pa.ipc.new_stream(sink, reader.schema) as writer:
        for batch in batches():
            writer.write_batch(batch)


def _path() -> list[str]:
    return [os.path.realpath(folder) for folder in sys.path]


class _Supervisor:
    def __init__(self, module: str) -> None:
        self._control, theirs = socket.socketpair()
        self._worker: int | None = None
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                env=inherited | _SET | {"PYTHONPATH": os.pathsep.join(_path())},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def fork(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs, suppress(ConnectionError):
            socket.send_fds(self._control, [b"f"], [theirs.fileno()])
            self._worker = self._number()
        if self._worker is None:
            ours.close()
            raise ConfigError(
                f"The sandbox cannot start. To see why, run: {sys.executable} -c 'import great_expectations'"
            )
        return ours

    def end_worker(self) -> int:
        """Ends it and all that it started, and gives its exit status."""
        status = None
        with suppress(ConnectionError):
            self._control.sendall(b"e")
            status = self._number()
        if status is None and self._worker:
            _kill(self._worker)
        self._worker = None
        return -signal.SIGKILL if status is None else status

    def close(self) -> None:
        if self._worker:
            self.end_worker()
        self._control.close()
        _kill(self.process.pid)
        self.process.wait()

    def _number(self) -> int | None:
        return int(word) if (word := self._control.recv(32)) else None


@contextmanager
def _supervisor(module: str) -> Iterator[_Supervisor]:
    """Gives the caller a supervisor of its own, and afterwards keeps it for the next caller."""
    idle = _idle.setdefault(module, [])
    try:
        supervisor = idle.pop()
    except IndexError:
        supervisor = _Supervisor(module)
    if supervisor.process.poll() is not None:
        supervisor = _Supervisor(module)
    try:
        yield supervisor
    except BaseException:
        supervisor.close()
        raise
    idle.append(supervisor)


@atexit.register
def _close_idle() -> None:
    for idle in _idle.values():
        while idle:
            idle.pop().close()


os.register_at_fork(after_in_child=_idle.clear)


def _kill(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def supervise(job: Job) -> None:
    """The supervisor's main loop. It ends when the caller's socket closes, so a killed caller leaves no worker."""
    control = socket.socket(fileno=int(sys.argv[1]))
    while channels := socket.recv_fds(control, 1, 1)[1]:
        with tempfile.TemporaryDirectory(prefix="karhutla-sandbox-", ignore_cleanup_errors=True) as folder:
            if not (worker := os.fork()):
                control.close()
                _work(job, channels[0], folder)
            os.close(channels[0])
            os.setpgid(worker, worker)
            ended = status = 0
            try:
                control.sendall(b"%d" % worker)
                while not ended and not select.select([control], [], [], 0.1)[0]:
                    ended, status = os.waitpid(worker, os.WNOHANG)
            finally:
                _kill(worker)
                if not ended:
                    os.kill(worker, signal.SIGKILL)
                    status = os.waitpid(worker, 0)[1]
        if control.recv(1):
            control.sendall(b"%d" % os.waitstatus_to_exitcode(status))


def _work(job: Job, descriptor: int, folder: str) -> NoReturn:
    import pyarrow as pa

    os.set_inheritable(descriptor, False)
    channel, worker = socket.socket(fileno=descriptor), os.getpid()

    def reply(step: Callable[..., Any], *arguments: Any) -> None:
        try:
            line = json.dumps([None, step(*arguments)])
        except RuleError as error:
            line = json.dumps([error.code, error.message])
        except MemoryError:
            line = '["memory_cap", ""]'
        except BaseException as error:  # sys.exit() too
            failed = failure(f"{type(error).__name__}: {error}", traceback.format_exc())
            line = json.dumps([failed.code, failed.message])
        if os.getpid() != worker:  # A copy that the user's code forked.
            os._exit(0)
        channel.sendall(line.encode() + b"\n")

    try:
        source = channel.makefile("rb")
        order = json.loads(source.readline())
        os.chdir(folder)
        os.environ.update(HOME=folder, TMPDIR=folder)
        tempfile.tempdir, sys.path[:], sys.dont_write_bytecode = folder, order["path"], True
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A dump would hold rows.
        for code, cap in _CAPS.items():
            if cap.rlimit is not None:
                limit, ceiling = order["limits"][code] * cap.unit, resource.getrlimit(cap.rlimit)[1]
                limit = limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling)
                resource.setrlimit(cap.rlimit, (limit, limit))
        ready: list[Callable[[Any], Any]] = []
        reply(lambda: ready.append(job(pa.ipc.open_stream(source, options=pa.ipc.IpcReadOptions(use_threads=False)))))
        for task in order["tasks"] if ready else ():
            reply(ready[0], task)
    finally:
        os._exit(0)
