import pytest

from dj_assets.filters import RULES
from dj_assets.text.documents import Documents


@pytest.mark.parametrize(
    ("line", "sentences"),
    [
        ("Prof. Dr. J. K. Lee met Mr. Kim of Acme Inc. on Aug. 3 at noon.", 1),
        ("They moved to the U.S. The rent was high, e.g. in town.", 2),
        ("She works at Acme Inc. It makes glue.", 2),
        ("It rose by 5%. Why (they asked). He said “so”. Go. Do. It is Kim's. We don't. Fine.", 8),
        ("He said, “Stop!” Then he left… or did he?! Nobody knows.", 3),
        ("他说：“好。”我们走了。真的吗？！是的。", 4),
    ],
)
def test_sentences_are_counted_past_abbreviations_brackets_and_quotes(line, sentences):
    assert RULES["c4_quality"]().signals(Documents.of([line]))["sentences"].tolist() == [sentences]


def test_a_line_may_end_in_any_closing_quote_or_in_a_citation(project):
    lines = ["He said, “It rains.”", "She said, ‘So it does.’", "Er sagte: „Es regnet.“", "Il a dit : « Il pleut. »"]
    cited = ["It rained all day. [1]", "It rained all night.[2] [citation needed]"]
    text = "\n".join([*lines, "Home | News | Contact [3]", *cited, "And then it... [4]"])
    assert project.sift([text], "c4_quality") == ["\n".join([*lines, "It rained all day.", "It rained all night."])]
