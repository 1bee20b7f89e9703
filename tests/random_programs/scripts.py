"""Writes a case as a script that repeats it, whatever becomes of the generator."""

from pathlib import Path

# The source starts on the first line, so that the line numbers in a report are those of the script.
_TEMPLATE = """\
SOURCE = r'''{case.source}'''

import sys

sys.path.append({root!r})
from tests.random_programs.case import Case
from tests.random_programs.check import check

CASE = Case({case.seed}, SOURCE, {case.shape}, {case.layout!r}, {case.exact}, {case.tolerance})

if __name__ == "__main__":
    outcome = check(CASE, sys.argv[1] if sys.argv[1:] else {backend!r})
    print(outcome.status, outcome.message)
    sys.exit(outcome.status != "passed")

{comment}
"""


def as_script(case, backend, message):
    comment = "\n".join(f"# {line}" for line in message.splitlines())
    root = str(Path(__file__).resolve().parents[2])
    return _TEMPLATE.format(case=case, backend=backend, comment=comment, root=root)
