"""Runs moto, with the faults mended that would lose or reorder messages under concurrent clients.

moto serves each request on a thread and locks nothing, so a delete can undo a send. Its long poll decides only at its
start which FIFO groups are in flight. Its SNS predates topics that take 1 MiB. It also spends most of its time
working the same things out again, which would triple the tests' time.
"""

import copy
import functools
import importlib
import io
import secrets
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

sqs: Any = importlib.import_module("moto.sqs.models")
sns: Any = importlib.import_module("moto.sns.models")
responses: Any = importlib.import_module("moto.core.responses")
web: Any = importlib.import_module("moto.moto_server.werkzeug_app")

# How often a poll looks for a message whose delay or visibility timeout has run out.
TICK = 0.2

lock = threading.RLock()
changes: defaultdict[str, threading.Condition] = defaultdict(lambda: threading.Condition(lock))
receive_at_once = sqs.SQSBackend.receive_message
all_attributes = sqs.Queue.attributes.fget


def locked(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def run(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return method(*args, **kwargs)

    return run


def waking_polls(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def run(backend: Any, queue_name: str, *args: Any, **kwargs: Any) -> Any:
        changes[queue_name].notify_all()
        return method(backend, queue_name, *args, **kwargs)

    return run


def receive_message(backend: Any, queue_name: str, count: int, wait: int, *rest: Any) -> Any:
    deadline = time.monotonic() + wait
    while True:
        messages = receive_at_once(backend, queue_name, count, 0, *rest)
        if messages or time.monotonic() >= deadline:
            return messages
        changes[queue_name].wait(TICK)


def groups_in_flight(queue: Any) -> set[str]:
    return {message.group_id for message in queue._messages if not message.visible}


def mend() -> None:
    sns.MAXIMUM_MESSAGE_LENGTH = 1 << 20
    sqs.Queue.pending_messages = property(lambda _: set())
    sqs.Queue.pending_message_groups = property(groups_in_flight)
    sqs.SQSBackend.receive_message = receive_message
    for name in ("send_message", "delete_message", "change_message_visibility", "delete_queue"):
        setattr(sqs.SQSBackend, name, waking_polls(getattr(sqs.SQSBackend, name)))
    for backend in (sqs.SQSBackend, sns.SNSBackend):
        for name, member in list(vars(backend).items()):
            if not name.startswith("_") and callable(member) and not isinstance(member, staticmethod):
                setattr(backend, name, locked(member))


class Attributes(Mapping[str, Any]):
    """A queue's attributes. Each send asks for one of them several times, and working all out counts the messages."""

    def __init__(self, queue: Any) -> None:
        self.queue = queue

    @functools.cached_property
    def all(self) -> dict[str, Any]:
        return dict(all_attributes(self.queue))

    def __getitem__(self, name: str) -> Any:
        if name == "ContentBasedDeduplication" and self.queue.fifo_queue:
            return str(self.queue.content_based_deduplication).lower()
        return self.all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.all)

    def __len__(self) -> int:
        return len(self.all)


def is_retained(backend: Any, queue_name: str, message: Any) -> bool:
    return bool(message.sent_timestamp / 1000 + backend.get_queue(queue_name).message_retention_period > time.time())


def speed_up() -> None:
    sqs.Queue.attributes = property(Attributes)
    sqs.SQSBackend.is_message_valid_based_on_retention_period = is_retained
    sqs.unix_time_millis = lambda: time.time() * 1000
    sqs.generate_receipt_handle = secrets.token_hex
    sqs.deepcopy = copy.copy
    for owner, name in [
        (sqs, "camelcase_to_underscores"),
        (responses, "method_names_from_class"),
        (web.DomainDispatcherApplication, "get_backend_for_host"),
    ]:
        setattr(owner, name, functools.cache(getattr(owner, name)))


class Handler(BaseHTTPRequestHandler):
    """Keeps connections open, as AWS does and moto's own server does not."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    application = web.DomainDispatcherApplication(web.create_backend_app)

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "0")
        environ = {
            **{"HTTP_" + name.upper().replace("-", "_"): value for name, value in self.headers.items()},
            "REQUEST_METHOD": self.command,
            "PATH_INFO": self.path,
            "QUERY_STRING": "",
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "CONTENT_LENGTH": length,
            "wsgi.input": io.BytesIO(self.rfile.read(int(length))),
            "wsgi.errors": sys.stderr,
            "wsgi.url_scheme": "http",
        }
        body = b"".join(self.application(environ, self.start_response))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def start_response(self, status: str, headers: list[tuple[str, str]]) -> None:
        self.send_response_only(int(status.split(maxsplit=1)[0]))
        for name, value in headers:
            if name.lower() != "content-length":
                self.send_header(name, value)


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


if __name__ == "__main__":
    mend()
    speed_up()
    server = Server(("127.0.0.1", int(sys.argv[1])), Handler)
    print("Running on", server.server_address, flush=True)
    server.serve_forever()
