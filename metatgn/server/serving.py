"""`serve`: checks where it may listen, and runs the service until it is told to stop."""

import ipaddress
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec

from metatgn.config import Device
from metatgn.errors import InputError
from metatgn.runs.run import RunLike, run_folder

_SHORTEST_TOKEN = 16
_SECONDS_TO_FINISH = 20


def serve(
    run: RunLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    device: Device = "auto",
    on_start: Callable[[str], None] | None = None,
) -> None:
    """Serve a run until SIGINT or SIGTERM. `on_start` is given the address, once it listens.

    With a `token`, each request must carry it as a bearer token. Any `host` but this machine's own
    needs one. With the `port` 0, a free one is chosen.
    """
    if not all(map(find_spec, ["fastapi", "uvicorn", "prometheus_client"])):
        raise InputError("serve needs an extra: pip install 'metatgn[serve]'.")
    if token is not None and not (len(token) >= _SHORTEST_TOKEN and token.isascii()):
        raise InputError(f"A token must have at least {_SHORTEST_TOKEN} characters, all ASCII.")
    if token is None and not _is_loopback(host):
        raise InputError(
            f"Other machines could reach {host!r}, so it needs a token. Set METATGN_TOKEN, or drop "
            "--host."
        )
    import uvicorn

    from metatgn.server.app import make_app
    from metatgn.server.service import Service

    with _bound(host, port) as listener, Service(run_folder(run).path, device) as service:
        settings = uvicorn.Config(
            make_app(service, host, token),
            log_level="warning",
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        # Once it has stopped, uvicorn raises the signal again. The service has yet to close then.
        with suppress(KeyboardInterrupt), _terminating_like_interrupting():
            if on_start:
                name = f"[{host}]" if ":" in host else host
                on_start(f"http://{name}:{listener.getsockname()[1]}")
            uvicorn.Server(settings).run([listener])


@contextmanager
def _terminating_like_interrupting() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _bound(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
