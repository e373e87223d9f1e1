"""Asks for all the missing replies in one stream, so that the model stays busy from the first document to the last."""

from collections.abc import Callable, Iterable, Iterator

from dj_assets.stages.qa.generator import QaGenerator
from dj_assets.stages.qa.yield_monitor import YieldMonitor
from dj_resources.models import Reply, Request


def fetch_missing_replies(
    generator: QaGenerator,
    read_texts: Callable[[], Iterable[str]],
    report_progress: Callable[[str], None],
    step_name: str,
) -> None:
    """Ask the model about every passage that has no stored reply. The usage is counted under `step_name`.

    If a passage overflows the model's context, the texts are read again, to ask about its parts.
    """
    monitor = YieldMonitor(generator)
    passages_in_flight: dict[str, str] = {}  # By the last message of their request.
    needs_another_pass = True

    def missing_requests() -> Iterator[Request]:
        for text in read_texts():
            for passage, request, reply in generator.exchanges(text):
                if reply is None:
                    monitor.stop_if_too_low()
                    passages_in_flight[request.messages[-1].content] = passage
                    yield request
                else:
                    monitor.record(passage, reply, is_new=False)

    def on_reply(request: Request, reply: Reply) -> None:
        nonlocal needs_another_pass
        passage = passages_in_flight.pop(request.messages[-1].content, None)
        if passage is None:
            return
        if generator.needs_splitting(passage, reply):
            # A reply without text is not usually stored. This one tells a later run to split the passage too.
            if not reply.should_be_stored:
                generator.replies.store(request, reply)
            needs_another_pass = True
        else:
            monitor.record(passage, reply, is_new=True)
            monitor.stop_if_too_low()

    while needs_another_pass:
        needs_another_pass = False
        generator.replies.fetch(missing_requests(), step_name, report_progress, on_reply)
    generator.replies.accept_empty_replies(step_name)
