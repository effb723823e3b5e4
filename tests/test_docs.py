"""The docs name only commands, flags and pages that exist."""

import re
import shlex
from pathlib import Path

import pytest

from growdet.cli.parser import VERBS, build_parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    blocks = "\n".join(re.findall(r"```\w*\n(.*?)```", text, re.DOTALL))
    for line in re.findall(rf"growdet ((?:{'|'.join(VERBS)})\b[^#\n]*)", blocks):
        optional_and_choices_resolved = re.sub(r"[][]|\|\S*", "", line)
        words = [re.sub(r"^[A-Z]$", "1", word) for word in shlex.split(optional_and_choices_resolved)]
        assert build_parser().parse_args(words).verb == words[0]
    for link in re.findall(r"]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
