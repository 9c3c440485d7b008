"""The manual's reference and links."""

import re

import pytest

from tests import manual, reference

PAGES = [manual.ROOT / "README.md", *sorted((manual.ROOT / "docs").glob("*.md"))]


def test_the_reference_is_current():
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    assert reference.PAGE.read_text() == reference.render(), "run python -m tests.reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
