"""The manual's links. test_recipes.py runs its commands."""
import re

import pytest

from manual import BLOCK, SOURCE

pytestmark = pytest.mark.quick

CODE_SPAN = re.compile(r"(`+).+?\1", re.DOTALL)
LINK = re.compile(r"\]\(([^)\s]+)\)")


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)}


def links(page):
    return [link for link in LINK.findall(CODE_SPAN.sub("", prose(page))) if "://" not in link]


def broken_links(page):
    broken = []
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or anchor and anchor not in anchors(target):
            broken.append(link)
    return broken


def test_a_missing_page_or_heading_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# AMD's `bits`\n[a](#amds-bits) [b](a.md#gone) [c](b.md) `[d](e)` [f](#c)\n"
                    "```sh\n# c\n```\n")
    assert broken_links(page) == ["a.md#gone", "b.md", "#c"]


def test_every_link_leads_to_a_file_and_a_heading():
    pages = [SOURCE / "README.md", *SOURCE.glob("docs/**/*.md")]
    assert [f"{page.name}: {link}" for page in pages for link in broken_links(page)] == []


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in links(SOURCE / "README.md")}
    assert {f"docs/{page.name}" for page in SOURCE.glob("docs/*.md")} - listed == set()
