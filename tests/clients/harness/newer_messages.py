"""The messages that kafka-python lacks, made from the schemas in Kafka's own jar."""

import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

from kafka.protocol.api_message import ApiMessage

from harness import INSTALLED

NEWER_APIS = ("ConsumerGroupHeartbeat", "ConsumerGroupDescribe")
PACKAGE = "kafka_schemas"


@cache
def newer_messages() -> dict[str, Any]:
    [jar] = INSTALLED.glob("jars/kafka-clients-*.jar")
    names = [f"{api}{side}" for api in NEWER_APIS for side in ("Request", "Response")]
    # kafka-python reads a schema only from a package.
    with tempfile.TemporaryDirectory() as root, zipfile.ZipFile(jar) as archive:
        (package := Path(root, PACKAGE)).mkdir()
        (package / "__init__.py").touch()
        for name in names:
            (package / f"{name}.json").write_bytes(archive.read(f"common/message/{name}.json"))
        sys.path.append(root)
        try:
            make: Any = type(ApiMessage)
            return {name: make(name, (ApiMessage,), {}, load_json=PACKAGE) for name in names}
        finally:
            sys.path.remove(root)
