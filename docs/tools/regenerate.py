"""Runs the tutorials, and writes what they print and draw back into the manual.

    python -m docs.tools.regenerate [PAGE ...]

A block with the title "Output" gets what the block before it printed, or with the title "End of the output" the
last two paragraphs of that.
A picture `images/NAME.png` is replaced by the file of that name that the examples wrote. If they wrote `NAME.html`,
it is replaced by a screenshot, for which Chromium must be installed.
"""

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from docs.tools.examples import ROOT, run_examples


def run_command(line: str) -> None:
    """Run one line of a shell example, and print its standard output."""
    words = shlex.split(line)
    command = [sys.executable, "-m", "egt_dgl", *words[1:]] if words[0] == "egt" else words
    print(subprocess.check_output(command, text=True), end="")


def with_fresh_output(text: str) -> str:
    """Run a page's examples, and return its text with their output in place."""
    pieces, position, previous = [], 0, ""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for block in run_examples(text, run_command):
            if "output" in block["title"].lower():
                shown = "\n\n".join(previous.split("\n\n")[-2:]) if "End" in block["title"] else previous
                pieces += [text[position : block.start("code")], re.sub(r"(?m) +$", "", shown) + "\n"]
                position = block.end("code")
            previous = printed.getvalue().strip("\n").replace(f"{Path.cwd()}{os.sep}", "")
            printed.seek(0)
            printed.truncate()
    return "".join(pieces) + text[position:]


def copy_picture(target: Path) -> None:
    """Replace a picture by the one that the examples left in the current folder."""
    if drawn := next(Path().rglob(target.name), None):
        shutil.copyfile(drawn, target)
    elif page := next(Path.cwd().rglob(f"{target.stem}.html"), None):
        options = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1000,990"]
        subprocess.run(["chromium", *options, f"--screenshot={target}", page.as_uri()], check=True, capture_output=True)
    else:
        raise FileNotFoundError(f"No example wrote {target.name} or {target.stem}.html.")


def main(names: list[str]) -> None:
    """Regenerate the named pages, or else all the tutorials."""
    for page in [Path(name).resolve() for name in names] or sorted((ROOT / "docs/tutorials").glob("*.md")):
        print(page.relative_to(ROOT), flush=True)
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            text = with_fresh_output(page.read_text(encoding="utf-8"))
            page.write_text(text, encoding="utf-8")
            for picture in re.findall(r"\]\((images/[^)]+)\)", text):
                copy_picture(page.parent / picture)


if __name__ == "__main__":
    main(sys.argv[1:])
