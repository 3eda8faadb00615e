"""A seeded fuzzer for the three readers and the expression parser.

A case passes if it loads or raises sdfg.Error. For a long run:
`python -m tests.serialization.fuzzing CASES [FIRST_SEED]`.
"""

import gzip
import json
import random
import re
import signal
import sys
import traceback
from collections import Counter
from functools import cache

import sdfg
from sdfg.serialization.text import parse_json
from sdfg.symbolic.parsing import Parser
from tests.support.docc import DATA

PATTERNS = {
    "sdfg": ["format_1/*.json"],
    "dace": ["dace/*.sdfg*"],
    "docc": ["docc/*.json", "docc_programs/*.gz"],
}
TARGETS = (*PATTERNS, "expressions")
VALUES = [
    *(None, True, False, 0, 1, -1, 2, 7, 2**31, 2**63, -(2**70), 0.5, 1e308, float("nan")),
    *("", "0", "1", "-1", "x", "N", "1.5", "$0", "é", "a b", "\ud800", "\0", "9" * 30, "0:N", "N/2", "True"),
    *([], {}, [[]], [None], [0], ["1"], ["1", "1", "1"], {"type": "x"}, {"type": None}),
]
TOKENS = [
    *"()[],+-*/%<>&|^~:.='\"\\#$ ",
    *(
        "**",
        "//",
        "<<",
        ">>",
        "<=",
        "==",
        "!=",
        "0",
        "1",
        "-1",
        "63",
        "64",
        "2.5",
        "1e999",
        "9" * 19,
        "i",
        "N",
    ),
    *(
        "x",
        "x[i]",
        "s",
        "min(",
        "max(",
        "abs(",
        "index(",
        "where(",
        "fma(",
        "sqrt(",
        "int8(",
        "bool(",
        "uint64(",
    ),
    *("complex64(", "bfloat16(", "'nan'", "idiv(", "imod(", "And(", "True", "é", "lambda", "**8", "**-1"),
]
_WORD = re.compile(r"\w+|\W")


@cache
def seeds(target):
    paths = sorted(path for pattern in PATTERNS[target] for path in DATA.glob(pattern))
    return [json.dumps(parse_json(path.read_bytes())) for path in paths]


def places(value, found):
    """Each (holder, key) in a document, but for the parts that only describe source lines or storage."""
    for key in value if isinstance(value, dict) else range(len(value)):
        found.append((value, key))
        if isinstance(value[key], dict | list) and key not in ("debug_info", "debuginfo", "storage_type"):
            places(value[key], found)
    return found


def edited(text, rng):
    words = _WORD.findall(text)
    at = rng.randint(0, len(words))
    words[at : at + rng.randint(0, 1)] = rng.choices(TOKENS + words, k=rng.randint(0, 2))
    return "".join(words)


def mutate(document, rng):
    everywhere = places(document, [])
    # Each kind of key is as likely as any other, however often it occurs.
    kind = rng.choice(sorted({key for _, key in everywhere if isinstance(key, str)}))
    alike = [place for place in everywhere if place[1] == kind]
    holder, key = rng.choice(alike)
    while isinstance(holder[key], list) and holder[key] and rng.random() < 0.7:
        holder, key = holder[key], rng.randrange(len(holder[key]))
        alike = [(holder, at) for at in range(len(holder))]
    value, action = holder[key], rng.randrange(8)
    if action == 0:
        del holder[key]
    elif action == 1 and isinstance(holder, dict):
        holder[edited(key, rng)] = holder.pop(key)
    elif action == 1:
        holder.insert(rng.randint(0, len(holder)), json.loads(json.dumps(value)))
    elif action <= 4:
        other, at = rng.choice(alike if action < 4 else everywhere)
        holder[key] = json.loads(json.dumps(other[at]))
    elif action <= 6 and isinstance(value, str):
        holder[key] = edited(value, rng)
    elif action <= 6 and type(value) is int:
        holder[key] = value + rng.randint(-3, 3)
    else:
        holder[key] = json.loads(json.dumps(rng.choice(VALUES)))


def damaged(content, rng):
    data = bytearray(
        rng.choice([content.encode(), content.encode("utf-16"), gzip.compress(content.encode(), 1, mtime=0)])
    )
    at = rng.randrange(len(data))
    data[at : at + rng.choice([1, 1, 50, len(data)])] = rng.randbytes(rng.randint(0, 2))
    return bytes(data)


def expression(rng, depth):
    if depth == 0:
        return rng.choice([token for token in TOKENS if token[-1].isalnum() or token == "x[i]"])
    head, parts = (
        rng.choice(TOKENS),
        [expression(rng, rng.randrange(depth)) for _ in range(rng.choice([1, 2, 2, 3]))],
    )
    if head.endswith("("):
        return f"{head}{', '.join(parts)})"
    return (
        "("
        + rng.choice(["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "<", "=="]).join(parts)
        + ")"
    )


def run_case(target, seed):
    """What came of one case: "loaded", or the name of our error."""
    rng = random.Random(f"{target} {seed}")
    try:
        if target == "expressions":
            text = expression(rng, 4)
            Parser({"x": "float32", "s": "uint8"}.get).parse(
                edited(text, rng) if rng.random() < 0.3 else text
            )
            return "loaded"
        content = rng.choice(seeds(target))
        if rng.random() < 0.05:
            content = damaged(content, rng)
        else:
            document = json.loads(content)
            for _ in range(rng.choice([1, 1, 2, 3])):
                mutate(document, rng)
            content = json.dumps(document)
        graph = sdfg.from_json(content)
    except sdfg.Error as error:
        return type(error).__name__
    assert sdfg.from_json(graph.to_json()) == graph
    return "loaded"


def _hang(*_):
    raise TimeoutError("the case took more than 10 s of processor time")


def main(cases, first=0):
    """Print the outcomes and each distinct fault, and give the number of faults."""
    signal.signal(signal.SIGVTALRM, _hang)
    faults = set()
    for target in TARGETS:
        outcomes = Counter()
        for seed in range(first, first + cases):
            signal.setitimer(signal.ITIMER_VIRTUAL, 10)
            try:
                outcomes[run_case(target, seed)] += 1
            except Exception as error:
                outcomes["FAULT"] += 1
                frames = traceback.extract_tb(error.__traceback__)[-3:]
                place = " > ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in frames)
                if place not in faults:
                    print(f"run_case({target!r}, {seed}): {error!r:.200} at {place}", flush=True)
                faults.add(place)
        print(target, dict(outcomes), flush=True)
    return len(faults)


if __name__ == "__main__":
    sys.exit(min(main(*map(int, sys.argv[1:])), 1))
