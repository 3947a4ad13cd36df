"""Drives kcat, which takes a partition and headers on its command line, and no timestamps."""

import json
import re
import subprocess
import sys
import threading

import contract
from contract import Json

ACK = re.compile(r"Message delivered to partition (\d+) \(offset (\d+)\)")
CHANGE = re.compile(r"rebalanced \(memberid .*\): (assigned|revoked): (.*)")


def kcat(options: Json, *arguments: str) -> list[str]:
    command = ["kcat", "-b", options["bootstrap"], *arguments]
    return ["setpriv", "--pdeathsig", "KILL", *command]


class Writer:
    """One kcat, for the records that share a partition and headers with the first."""

    def __init__(self, options: Json, first: Json) -> None:
        self.headers = first["headers"]
        command = kcat(options, "-P", "-t", options["topic"], "-p", str(first["partition"]))
        command += ["-K", "\t", "-Z", "-vv"]
        command += ["-X", f"compression.codec={options['codec']}", "-X", "enable.idempotence=true"]
        # Or it exits once it has lost every connection, which may be just one.
        command += ["-E", *(f"-H{header['key']}={header['value']}" for header in self.headers)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True, bufsize=1
        )
        self.reporter = threading.Thread(target=self.print_acks)
        self.reporter.start()

    def print_acks(self) -> None:
        for line in self.process.stderr or []:
            if ack := ACK.search(line):
                contract.emit(partition=int(ack[1]), offset=int(ack[2]))
            else:
                sys.stderr.write(line)

    def write(self, record: Json) -> None:
        print(record["key"] or "", record["value"] or "", sep="\t", file=self.process.stdin)

    def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        self.reporter.join()
        if self.process.wait() != 0:
            raise subprocess.CalledProcessError(self.process.returncode, self.process.args)


def produce(options: Json) -> None:
    writers: dict[int, Writer] = {}
    for record in contract.input_records():
        partition = record["partition"]
        if partition in writers and writers[partition].headers != record["headers"]:
            writers.pop(partition).close()
        if partition not in writers:
            writers[partition] = Writer(options, record)
        writers[partition].write(record)
    for writer in writers.values():
        writer.close()


def consume(options: Json) -> None:
    command = kcat(options, "-C", "-t", options["topic"], "-o", "beginning", "-J", "-u", "-E")
    command += ["-X", f"client.rack={options.get('rack', '')}", "-X", "auto.offset.reset=error"]
    print_until_input_ends(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))


def join(options: Json) -> None:
    settings = {
        "auto.offset.reset": "earliest",
        "auto.commit.interval.ms": options["interval"],
        "session.timeout.ms": options["session"],
        "heartbeat.interval.ms": options["interval"],
    }
    command = kcat(options, "-G", options["group"], "-J", "-u", "-E")
    command += [*(f"-X{key}={value}" for key, value in settings.items()), options["topic"]]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def print_changes() -> None:
        for line in process.stderr or []:
            if change := CHANGE.search(line):
                indexes = re.findall(r"\[(\d+)\]", change[2])
                contract.emit(**{change[1]: list(map(int, indexes))})
            else:
                sys.stderr.write(line)

    threading.Thread(target=print_changes).start()
    print_until_input_ends(process)


def print_until_input_ends(process: subprocess.Popen[str]) -> None:
    def stop_with_input() -> None:
        contract.input_end().wait()
        process.terminate()

    threading.Thread(target=stop_with_input, daemon=True).start()
    for record in map(json.loads, process.stdout or []):
        flat = record.get("headers", [])
        contract.emit(
            partition=record["partition"],
            offset=record["offset"],
            timestamp=record["ts"],
            key=record["key"],
            value=record["payload"],
            headers=[{"key": flat[i], "value": flat[i + 1]} for i in range(0, len(flat), 2)],
        )
    sys.exit(process.wait())


if __name__ == "__main__":
    contract.run(produce, consume, join)
