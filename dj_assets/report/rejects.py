"""What ingest and QA set aside, by reason."""

from dataclasses import dataclass, field

from dj_assets.engine.plan import Plan
from dj_assets.engine.step import PieceStep
from dj_assets.report.examples import Example, Examples
from dj_assets.report.reading import frames, fresh

MOST_REASONS = 12
"""A parser's reason may quote its line, so that no two are the same."""
EXAMPLES = 4


@dataclass
class Reason:
    text: str
    rows: int = 0
    examples: list[Example] = field(default_factory=list)


def read_reasons(plan: Plan, step: PieceStep, examples: Examples) -> list[Reason]:
    reasons, others = dict[str, Reason](), Reason("other reasons")
    for piece, result in fresh(plan, step).items():
        for start, frame in frames(plan, result.table("rejects"), "_reason"):
            found = frame.with_row_index("row").group_by("_reason", maintain_order=True).agg("row")
            for text, rows in zip(found["_reason"], found["row"], strict=True):
                if text not in reasons and len(reasons) < MOST_REASONS:
                    reasons[text] = Reason(text)
                reason = reasons.get(text, others)
                reason.rows += len(rows)
                for row in rows.head(EXAMPLES - len(reason.examples)):
                    named = text if reason is others else None
                    reason.examples.append(examples.at(step, piece, "rejects", start + row, named))
    return sorted(reasons.values(), key=lambda reason: -reason.rows) + [others] * bool(others.rows)
