"""`python -m sdfg.serialization` rewrites schema.json from the classes of nodes and transformations."""

import json
from pathlib import Path

from sdfg.serialization import schema

if __name__ == "__main__":
    Path(__file__).with_name("schema.json").write_text(json.dumps(schema(), indent=1) + "\n")
