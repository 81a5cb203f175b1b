"""Any text as LaTeX that pdfLaTeX compiles without a package."""

import itertools
import unicodedata

_ASCII = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these two would become part of the `\\` before them.
    "[": "{[}",
    "*": "{*}",
} | {letter: "\\" + letter for letter in "&%$#_{}"}

_MATHEMATICS = {
    "±": r"\pm",
    "\N{MINUS SIGN}": "-",
    "\N{MULTIPLICATION SIGN}": r"\times",
    "·": r"\cdot",
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "∞": r"\infty",
    "√": r"\surd",
    "→": r"\rightarrow",
    "★": r"\star",
    "\N{PRIME}": "'",
    "\N{SCRIPT SMALL L}": r"\ell",
    "ε": r"\varepsilon",
    "ϵ": r"\epsilon",
}
_GREEK = (
    "alpha beta gamma delta zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi omega "
    "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)


def _greek_letter(name: str) -> str:
    # Unicode spells lambda without its b.
    case = "CAPITAL" if name.istitle() else "SMALL"
    return unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}")


_MATHEMATICS |= {_greek_letter(name): "\\" + name for name in _GREEK.split()}

# Letters, and accents on Latin letters, that LaTeX's default fonts have.
_NATIVE = "ßæÆœŒøØłŁ¡¿§°£€…\N{EN DASH}\N{EM DASH}“”\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}"
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def escape(text: str) -> str:
    """The text for a table's cell. A letter that pdfLaTeX lacks shows there as its code, and elsewhere as itself."""
    parts = []
    for script, letters in itertools.groupby(unicodedata.normalize("NFC", text), _script):
        if script:
            parts.append(rf"\text{script}script{{{escape(unicodedata.normalize('NFKC', ''.join(letters)))}}}")
        else:
            parts.extend(map(_letter, letters))
    return "".join(parts)


def _script(letter: str) -> str:
    """Whether the letter is raised ("super") or lowered ("sub"), as in "KL-UCB⁺" and "c₀"."""
    return {"<super>": "super", "<sub>": "sub"}.get(unicodedata.decomposition(letter).partition(" ")[0], "")


def _letter(letter: str) -> str:
    if not letter.isprintable():
        return " " if letter.isspace() else ""
    if letter.isascii() or letter in _NATIVE:
        return _ASCII.get(letter, letter)
    if letter in _MATHEMATICS:
        return f"${_MATHEMATICS[letter]}$"
    base, *marks = unicodedata.normalize("NFD", letter)
    if base.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
    if (plainer := unicodedata.normalize("NFKC", letter)) != letter:
        return escape(plainer)
    # Only XeTeX and LuaTeX define `\Umathchar`.
    return rf"{{\ifdefined\Umathchar {letter}\else[U+{ord(letter):04X}]\fi}}"
