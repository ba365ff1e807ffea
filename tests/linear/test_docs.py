import doctest
import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "linear.md"
TEXT = PAGE.read_text(encoding="utf-8")


def test_examples_print_what_the_page_shows():
    examples = "\n".join(re.findall(r"```pycon\n(.*?)```", TEXT, re.S))
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(examples, {}, PAGE.name, None, 0))
    assert outcome.attempted > 0
    assert outcome.failed == 0


def test_page_shows_exactly_its_figures():
    shown = {PAGE.parent / figure for figure in re.findall(r"\]\((figures/.*?)\)", TEXT)}
    assert shown == set(PAGE.parent.glob("figures/linear_*"))
