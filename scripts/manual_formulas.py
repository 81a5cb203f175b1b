"""A MkDocs hook that turns the manual's LaTeX into MathML, so that the site needs no script from elsewhere."""

import html
import logging
import re
from typing import Any

from latex2mathml.converter import convert

log = logging.getLogger("mkdocs.formulas")

# What the Arithmatex extension leaves for a formula: a span inside a line, and a div for one on its own.
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
# The converter marks these as plain names, which browsers run together with what follows, as in "logt".
FUNCTION = re.compile(r"<mi>(log|exp)</mi>")


def as_mathml(formula: re.Match[str]) -> str:
    tag, latex = formula[1], html.unescape(formula[2])
    mathml = convert(latex, display="block" if tag == "div" else "inline")
    # The converter passes a command that it does not know through as text.
    if "\\" in mathml:
        log.warning("The formula %s has an unknown command.", latex)
    return FUNCTION.sub(r'<mo lspace="0.15em" rspace="0.15em">\1</mo>', mathml)


def on_page_content(content: str, **_: Any) -> str:
    return FORMULA.sub(as_mathml, content)
