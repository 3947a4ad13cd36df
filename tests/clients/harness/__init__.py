"""Starts brokers, and drives clients and tools against them."""

import os
from pathlib import Path
from typing import Any

Json = dict[str, Any]

SOURCES = Path(__file__).parent.parent
CHIPLOG = os.environ["CHIPLOG"]
INSTALLED = Path(os.environ["INSTALLED_CLIENTS"])

# In the order of their numbers in a batch.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
