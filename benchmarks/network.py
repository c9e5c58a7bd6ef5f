"""Waiting between two test hosts with a link of 1 Gbit/s.

The hosts are network namespaces, so this needs root and iproute2.
"""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.datasets import lda_split
from benchmarks.measure import BIN, at_most, metrics, prepared, row, run, sweep_seconds, table_head

HOSTS = {"10.99.0.1": f"hpcml-{os.getpid()}-1", "10.99.0.2": f"hpcml-{os.getpid()}-2"}
OVER_THE_LINK = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0"}  # and not shared memory


def _ip(*words: str) -> str:
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


@contextmanager
def two_hosts(folder: Path, rate: str = "1gbit") -> Iterator[list]:
    """Joined by one limited cable, and to nothing else. Gives an mpirun for a rank on each."""
    one, other = HOSTS.values()
    try:
        for name in HOSTS.values():
            _ip("netns", "add", name)
        _ip(
            "-n", one, "link", "add", "eth0", "type", "veth", "peer", "name", "eth0", "netns", other
        )
        for address, name in HOSTS.items():
            _ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                _ip("-n", name, "link", "set", device, "up")
            limit = f"qdisc add dev eth0 root tbf rate {rate} burst 256kb latency 20ms"
            _ip("netns", "exec", name, "tc", *limit.split())
        while any(
            "state UP" not in _ip("-n", name, "link", "show", "eth0") for name in HOSTS.values()
        ):
            time.sleep(0.1)
        remote = folder / "remote"  # in place of ssh
        remote.write_text(
            "#!/bin/bash\nwhile [[ $1 == -* ]]; do shift; done\nhost=${1##*.}; shift\n"
            f'exec ip netns exec {one[:-1]}$host unshare --uts sh -c "hostname host$host; $*"\n'
        )
        remote.chmod(0o755)
        launcher = [BIN / "mpirun", "-launcher", "ssh", "-launcher-exec", remote, "-iface", "eth0"]
        yield ["ip", "netns", "exec", one, *launcher, "-hosts", ",".join(HOSTS), "-n", 2]
    finally:
        for name in HOSTS.values():
            subprocess.run(["ip", "netns", "delete", name], check=False)


def _bytes_on_the_link() -> int:
    shown = (_ip("-n", name, "-json", "-stats", "link", "show", "eth0") for name in HOSTS.values())
    return sum(json.loads(text)[0]["stats64"]["tx"]["bytes"] for text in shown)


def measure(folder: Path) -> Iterator[str]:
    corpus, output = prepared(lda_split("mix").train), folder / "run"
    yield table_head(
        "K, on mix", "a sweep after the first ten", "waiting", "sent, by the run", "by the link"
    )
    with two_hosts(folder) as mpirun:
        for topics in (1000, 10_000):
            before = _bytes_on_the_link()
            words = [
                "lda",
                "train",
                corpus,
                "-o",
                output,
                "--overwrite",
                "--topics",
                topics,
                "--sweeps",
                30,
            ]
            run([*mpirun, BIN / "hpcml", *words], cores=2, **OVER_THE_LINK)
            whole, waiting = sweep_seconds(output, 10), sweep_seconds(output, 10, ["wait"])
            sent = (
                sum(step["bytes_sent"] for step in metrics(output)),
                _bytes_on_the_link() - before,
            )
            cells = f"{whole:.2f} s", at_most(100 * waiting / whole, 10, "%")
            yield row(f"{topics:,}", *cells, *(f"{count / 1e6:.0f} MB" for count in sent))
