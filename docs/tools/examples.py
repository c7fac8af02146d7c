"""Reads the examples in a page of the manual, and runs them.

A block that opens with a comment such as `# mine.py` is saved as that file. Other `python` blocks run in one
namespace for each page, and `sh` blocks run line by line. A `text` block is only shown.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(?P<language>\w+)(?P<title>[^\n]*)\n(?P<code>.*?)^```", re.DOTALL | re.MULTILINE)


def run_examples(text: str, run_command: Callable[[str], object]) -> Iterator[re.Match[str]]:
    """Run a page's blocks in the current folder, and yield each once it has run."""
    names: dict[str, object] = {}
    for block in BLOCK.finditer(text):
        language, code = block["language"], block["code"]
        if file := re.match(r"# (\S+\.(?:py|toml))\n", code):
            Path(file[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(compile(code, "<example>", "exec"), names)
        elif language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                run_command(line.partition("  #")[0])
        yield block
