"""Access to the expected outputs in outputs/NAME.json."""

import json
import os
from pathlib import Path

OUTPUTS = Path(__file__).with_name("outputs")


def load_expected(name, key, actual):
    """Return the stored value of `key`. With CCSN_UPDATE_OUTPUTS=1, store `actual` first (run without xdist)."""
    path = OUTPUTS / f"{name}.json"
    stored = json.loads(path.read_text()) if path.exists() else {}
    if os.environ.get("CCSN_UPDATE_OUTPUTS"):
        stored[key] = actual
        lines = (f"{json.dumps(each)}: {json.dumps(value)}" for each, value in sorted(stored.items()))
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return stored[key]
