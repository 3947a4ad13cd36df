"""A network and a disk for each broker. All of it needs root, and none of it outlives the run."""

import ctypes
import errno
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from harness.cluster import Host
from harness.process import wait_for

# In a link, where the other end is a broker's id.
CLIENTS = 0

CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
# The image is sparse.
DISK_BYTES = 4 << 30
BLOCK_BYTES = 4096


def run(*command: object, stdin: str | None = None) -> None:
    subprocess.run(list(map(str, command)), input=stdin, text=True, check=True)


def enter_own_namespaces() -> None:
    """Our mounts, links and rules then touch nothing else, and go when we and our children do."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS | CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    run("mount", "--make-rprivate", "/")
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", ip_address(CLIENTS), "dev", "lo")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def leave_mounts(directory: Path) -> None:
    for path in filter(os.path.ismount, directory.iterdir()):
        run("umount", "--lazy", path)


def ip_address(node: int) -> str:
    return f"192.0.2.{100 + node}"


class Network:
    """Each broker has a namespace. The clients are in ours, which routes between them all."""

    def __init__(self) -> None:
        self._numbers = count()

    def join(self, node: int, namespace: Path) -> list[str]:
        """Returns the launcher of commands on that node."""
        namespace.touch()
        run("unshare", f"--net={namespace}", "true")
        launcher = ["nsenter", f"--net={namespace}"]
        ours, theirs, link = ip_address(CLIENTS), ip_address(node), f"node{node}"
        here = [
            f'link add name {link} type veth peer name uplink netns "{namespace}"',
            f"address add {ours} peer {theirs} dev {link}",
            f"link set {link} up",
        ]
        there = [
            "link set lo up",
            f"address add {theirs} peer {ours} dev uplink",
            "link set uplink up",
            f"route add default via {ours}",
        ]
        run("ip", "-batch", "-", stdin="\n".join(here))
        run(*launcher, "ip", "-batch", "-", stdin="\n".join(there))
        return launcher

    @contextmanager
    def dropping(self, links: Iterable[tuple[int, int]]) -> Iterator[None]:
        """Packets from the first of a pair to the second vanish without a word."""
        table = f"ip cut{next(self._numbers)}"
        pairs = ", ".join(f"{ip_address(source)} . {ip_address(sink)}" for source, sink in links)
        rule = f"ip saddr . ip daddr {{ {pairs} }} drop"
        chains = "".join(
            f"chain on_{hook} {{ type filter hook {hook} priority 0; {rule}; }}\n"
            for hook in ("input", "forward", "output")
        )
        run("nft", "--file", "-", stdin=f"table {table} {{\n{chains}}}\n")
        yield
        run("nft", f"delete table {table}")


class Disk:
    """An XFS on a loop device."""

    def __init__(self, mount: Path) -> None:
        self.mount, self.image = mount, mount.with_suffix(".image")
        self.log_dir, self._ballast = mount / "data", mount / "ballast"
        with self.image.open("wb") as image:
            image.truncate(DISK_BYTES)
        run("mkfs.xfs", "-q", self.image)
        mount.mkdir()
        self._mount()

    def _mount(self) -> None:
        run("mount", "-o", "loop", self.image, self.mount)

    def shut_down(self) -> None:
        """Drops whatever XFS has not committed, and fails every call from now on."""
        run("xfs_io", "-x", "-c", "shutdown", self.mount)
        try:
            (self.mount / "probe").touch()
        except OSError:
            return
        raise AssertionError(f"{self.mount} takes writes after its shutdown")

    def remount(self) -> None:
        # io_uring may release a dead process's files late.
        unmount = ["umount", str(self.mount)]
        wait_for(f"{self.mount} to be free", lambda: subprocess.call(unmount) == 0)
        self._mount()

    @property
    def is_filled(self) -> bool:
        return self._ballast.exists()

    def fill(self) -> None:
        with self._ballast.open("wb") as ballast:
            taken_bytes, step_bytes = 0, DISK_BYTES
            while step_bytes >= BLOCK_BYTES:
                try:
                    os.posix_fallocate(ballast.fileno(), taken_bytes, step_bytes)
                    taken_bytes += step_bytes
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    step_bytes //= 2
            # So that the disk is still full after a power cut.
            os.fsync(ballast.fileno())

    def free(self) -> None:
        # XFS frees an unlinked file's blocks later, and a truncated one's at once.
        os.truncate(self._ballast, 0)
        self._ballast.unlink()
        # Or a power cut would fill the disk again.
        run("sync", "--file-system", self.mount)


class Machines:
    def __init__(self, directory: Path, nodes: Iterable[int]) -> None:
        self.network = Network()
        self.disks = {node: Disk(directory / f"disk-{node}") for node in nodes}
        self.hosts = {node: self._host(node, directory) for node in self.disks}

    def _host(self, node: int, directory: Path) -> Host:
        launcher, ports = self.network.join(node, directory / f"net-{node}"), count(9092)
        return Host(launcher, lambda: f"{ip_address(node)}:{next(ports)}", self.disks[node].log_dir)
