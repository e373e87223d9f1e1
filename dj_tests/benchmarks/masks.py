"""The masks' precision and recall, on the synthetic texts with labelled spans of Microsoft's presidio-research."""

import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from dj_tests.pages import real_pages
from dj_tests.project import Project

LABEL_OF_MASK = {"mask_emails": "EMAIL_ADDRESS", "mask_phones": "PHONE_NUMBER", "mask_ips": "IP_ADDRESS"}
MARK = "\ue000"
SHORTEST_MATCH = 6


class Score(NamedTuple):
    masked: int
    rightly_masked: int
    """The masked spans that overlap a span with the mask's label."""
    labelled: int
    hidden: int
    """The labelled spans of which no letter or digit is left."""

    @property
    def precision(self):
        return self.rightly_masked / self.masked

    @property
    def recall(self):
        return self.hidden / self.labelled


def masked_spans(project, mask, texts):
    """For each text, the positions in each span that a run with the mask replaced."""
    found = []
    for text, masked in zip(texts, project.sift(texts, {mask: {"repl": MARK}}), strict=True):
        first, *others = masked.split(MARK)
        start = len(first)
        spans = []
        for number, part in enumerate(others, start=1):
            end = len(text) - len(part) if number == len(others) else text.index(part, start + SHORTEST_MATCH)
            spans.append(set(range(start, end)))
            start = end + len(part)
        found.append(spans)
    return found


def score(project, mask, data_folder):
    records = json.loads((data_folder / "pii/synth_dataset_v2.json").read_text())
    texts = [record["full_text"] for record in records]
    masked = rightly_masked = labelled = hidden = 0
    for record, text, spans in zip(records, texts, masked_spans(project, mask, texts), strict=True):
        labels = [
            {position for position in range(span["start_position"], span["end_position"]) if text[position].isalnum()}
            for span in record["spans"]
            if span["entity_type"] == LABEL_OF_MASK[mask]
        ]
        masked += len(spans)
        rightly_masked += sum(any(span & label for label in labels) for span in spans)
        labelled += len(labels)
        hidden += sum(label <= set().union(*spans) for label in labels)
    return Score(masked, rightly_masked, labelled, hidden)


def against_labelled_spans(folder):
    data_folder = Path(os.environ.get("DJ_TEST_DATA", "."))
    if not (data_folder / "pii").is_dir():
        sys.exit("Set DJ_TEST_DATA to a folder that has presidio-research's pii/synth_dataset_v2.json.")
    for mask in LABEL_OF_MASK:
        found = score(Project(folder / mask), mask, data_folder)
        in_pages = "".join(Project(folder / "pages").sift(real_pages(), {mask: {"repl": MARK}})).count(MARK)
        in_pages -= "".join(real_pages()).count(MARK)
        print(
            f"  {mask}: precision {found.precision:.0%} ({found.rightly_masked} of {found.masked}),"
            f" recall {found.recall:.0%} ({found.hidden} of {found.labelled});"
            f" {in_pages} matches in {len(real_pages()):,} real pages"
        )
