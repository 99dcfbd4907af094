"""Finds the gateway and the credential, by the same rules as the command line."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from grpc import StatusCode

from reins._errors import ApiError

StrPath = str | os.PathLike[str]


def local_home() -> Path:
    return Path(os.environ.get("REINS_HOME") or Path.home() / ".reins")


@dataclass(frozen=True)
class Target:
    """All that a connection needs. When it changes, the client connects anew."""

    address: str
    ca: bytes | None
    server_name: str | None
    is_local: bool
    admin_key: str = field(default="", repr=False)


@dataclass(frozen=True)
class Settings:
    server: str | None
    api_key: str | Callable[[], str] | None = field(repr=False)
    ca: StrPath | None
    server_name: str | None
    home: StrPath | None

    def with_environment(self) -> "Settings":
        """Fills in what is not set. The variables are for another mesh than one named by `home`."""
        env = os.environ if self.home is None else {}
        return Settings(
            env.get("REINS_SERVER") if self.server is None else self.server,
            env.get("REINS_API_KEY") if self.api_key is None else self.api_key,
            self.ca or env.get("REINS_CA"),
            self.server_name or env.get("REINS_SERVER_NAME"),
            self.home,
        )

    def target(self) -> Target:
        """Reads the files each time, since a local mesh may come back on another port."""
        ca = Path(self.ca).expanduser().read_bytes() if self.ca else None
        if self.server is not None:
            # The local admin key is never sent to a server that the user names.
            if self.api_key is None:
                raise ValueError("a `server` needs an `api_key`, or REINS_API_KEY")
            return Target(host_and_port(self.server), ca, self.server_name, is_local=False)
        home = Path(self.home).expanduser() if self.home else local_home()
        try:
            return Target(
                host_and_port((home / "address").read_text().strip()),
                ca or (home / "certs/ca.crt").read_bytes(),
                self.server_name,
                is_local=True,
                admin_key=(home / "admin.key").read_text() if self.api_key is None else "",
            )
        except FileNotFoundError:
            remedy = "start one with `reins up`, or name a gateway with `server` or REINS_SERVER"
            raise ApiError(StatusCode.UNAVAILABLE, f"no mesh runs in {home}; {remedy}") from None

    def authorization(self, target: Target) -> str:
        key = self.api_key() if callable(self.api_key) else self.api_key
        key = (target.admin_key if key is None else key).strip()
        if not (key and key.isascii() and key.isprintable()):
            raise ValueError("the API key is empty, or has characters that no key has")
        return f"Bearer {key}"


def host_and_port(address: str) -> str:
    authority = address.removeprefix("https://").removesuffix("/")
    if not authority or "/" in authority:
        raise ValueError(f"the gateway speaks only TLS; write {address!r} as HOST:PORT")
    return authority
