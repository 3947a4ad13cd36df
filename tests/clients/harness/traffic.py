"""How much a broker has sent to its Kafka clients, by the kernel's count."""

import re
import subprocess

from harness.cluster import Broker


def bytes_sent(broker: Broker) -> int:
    """Over the connections that are open now."""
    command = ["ss", "--tcp", "--info", "--numeric", "state", "established", "src", broker.address]
    listing = subprocess.check_output(command, text=True)
    return sum(map(int, re.findall(r"\bbytes_sent:(\d+)", listing)))
