"""Test hosts on a slow network. They are network namespaces, so this needs root and iproute2."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.measure import BIN

OVER_THE_LINK = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0"}  # and not shared memory
FIRST_ADDRESS = "10.99.0.1"
_PREFIX = f"hpcml-{os.getpid()}-"


def _ip(words: str) -> str:
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


@contextmanager
def hosts(folder: Path, count: int = 2, rate: str = "1gbit") -> Iterator[list]:
    """Each with a limited cable to one switch, and to nothing else. Gives an mpirun for them."""
    switch, numbers = f"{_PREFIX}0", range(1, count + 1)
    with ExitStack() as stack:
        for number in (0, *numbers):
            _ip(f"netns add {_PREFIX}{number}")
            stack.callback(_ip, f"netns delete {_PREFIX}{number}")
        _ip(f"-n {switch} link add switch up type bridge")
        for number in numbers:
            host = f"{_PREFIX}{number}"
            _ip(f"-n {host} link add eth0 type veth peer name port{number} netns {switch}")
            _ip(f"-n {switch} link set port{number} master switch")
            _ip(f"-n {host} address add 10.99.0.{number}/24 dev eth0")
            _ip(f"-n {host} link set lo up")
            for name, device in ((host, "eth0"), (switch, f"port{number}")):
                _ip(f"-n {name} link set {device} up")
                limit = f"tbf rate {rate} burst 128kb latency 20ms"
                _ip(f"netns exec {name} tc qdisc add dev {device} root {limit}")
        while any("state UP" not in _ip(f"-n {_PREFIX}{n} link show eth0") for n in numbers):
            time.sleep(0.1)
        remote = folder / "remote"  # in place of ssh
        remote.write_text(
            "#!/bin/bash\nwhile [[ $1 == -* ]]; do shift; done\nhost=${1##*.}; shift\n"
            f'exec ip netns exec {_PREFIX}$host unshare --uts sh -c "hostname host$host; $*"\n'
        )
        remote.chmod(0o755)
        launcher = [BIN / "mpirun", "-launcher", "ssh", "-launcher-exec", remote, "-iface", "eth0"]
        addresses = ",".join(f"10.99.0.{number}" for number in numbers)
        yield ["ip", "netns", "exec", f"{_PREFIX}1", *launcher, "-hosts", addresses, "-n", count]


def bytes_sent(count: int = 2) -> int:
    shown = (_ip(f"-n {_PREFIX}{n + 1} -json -stats link show eth0") for n in range(count))
    return sum(json.loads(text)[0]["stats64"]["tx"]["bytes"] for text in shown)
