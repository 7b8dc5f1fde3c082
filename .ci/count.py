"""Prints the tests' count over several runs of pytest, from their JUnit files."""

import sys
from collections import Counter
from xml.etree import ElementTree

OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}

counts = Counter(
    next((OUTCOMES[part.tag] for part in case if part.tag in OUTCOMES), "passed")
    for path in sys.argv[1:]
    for case in ElementTree.parse(path).iter("testcase")
)
print(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped")))
