"""A command tool that says which pod it ran in, and what its sandbox let it do there."""

import json
import os
import socket
import subprocess
from collections.abc import Callable


def attempt(action: Callable[[], object]) -> str:
    try:
        action()
    except PermissionError:
        return "denied"
    return "allowed"


report = {
    "pod": os.uname().nodename,
    # The executor, which runs as the same user, can do both.
    "key": attempt(lambda: open("/etc/reins/tls/tls.key").close()),
    "network": attempt(lambda: socket.socket().close()),
}
# The executor kills it, and it stays as a zombie unless the image has an init.
subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(json.dumps(report))
