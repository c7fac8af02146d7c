"""This module writes a study's table in LaTeX, which compiles with pdflatex and booktabs whatever its names hold."""

import unicodedata

from egt_dgl.reports.results import StudyResults
from egt_dgl.reports.tables import grids

_GREEK = "αβγδεζηθικμνξπρστυφχψω"
_WRITTEN_AS = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: f"$\\{unicodedata.name(char).split()[-1].lower()}$" for char in _GREEK},
    "λ": r"$\lambda$",  # which Unicode spells without the b
    **{char: f"${char}$" for char in "<>|"},
    **{char: f"\\{char}{{}}" for char in "^~`"},
    "\\": r"\textbackslash{}",
    "–": "--",
    "±": r"$\pm$",
    "×": r"$\times$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
}
_ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u030a": "r", "\u030c": "v"}


def escape_latex(text: str) -> str:
    """Escape text for LaTeX. A character that its own fonts may lack is written as a code point."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    # At the start of a row, these would be read as an argument of the line break or the rule before it.
    guard = "{}" if text.startswith(("[", "*", "(")) else ""
    return guard + "".join(map(_character, text))


def _character(char: str) -> str:
    if char in _WRITTEN_AS:
        return _WRITTEN_AS[char]
    if char.isascii() and char.isprintable():
        return char
    letter, *marks = list(unicodedata.normalize("NFD", char))
    accent = letter.isascii() and letter.isalpha() and _ACCENTS.get("".join(marks))
    return f"\\{accent}{{{letter}}}" if accent else f"U+{ord(char):04X}"


def latex(results: StudyResults) -> str:
    """Return a study's tables as LaTeX, in the style of booktabs."""
    tables = []
    for caption, headers, rows in grids(results, str):
        lines = [r"\begin{table}", r"\centering\small", f"\\caption{{{escape_latex(f'{results.title}. {caption}')}}}"]
        lines += [f"\\begin{{tabular}}{{{'l' * len(headers)}}}", r"\toprule", _row(headers), r"\midrule"]
        lines += [*map(_row, rows), r"\bottomrule", r"\end{tabular}", r"\end{table}"]
        tables.append("\n".join(lines) + "\n")
    return "\n".join(tables)


def _row(cells: list[str]) -> str:
    return " & ".join(map(escape_latex, cells)) + r" \\"
