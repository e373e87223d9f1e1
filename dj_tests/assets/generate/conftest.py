import pytest

GRADE = {"type": "object", "properties": {"grade": {"type": "integer", "maximum": 5}}, "required": ["grade"]}


def completion(content, finish_reason="stop", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 1024}}


def first_prompt(request):
    """The user's first message, without the schema at its start."""
    content = next(message["content"] for message in request["messages"] if message["role"] == "user")
    content = content if isinstance(content, str) else content[-1]["text"]
    return content.partition("\n\n")[2] if content.startswith("Reply with") else content


class Generating:
    """A project whose dataset `web` asks a scripted server."""

    def __init__(self, project, server):
        self.project = project
        self.server = server
        self.reply(lambda request: f"Re: {request['messages'][-1]['content']}")

    def reply(self, function):
        """`function` is given the whole request, and returns what `ScriptedModel.answer` may."""
        self.server.refuse = function
        self.server.answer = lambda _: ""

    def recipe(self, *steps, model=None, source=None, **settings):
        """A step that is no other kind's is given as the settings of `generate`."""
        others = {"filter", "select", "map", "annotate", "qa", "generate"}
        steps = [step if step.keys() & others else {"generate": {"model": "m", **step}} for step in steps]
        models = {"m": self.server.settings | {"retry_seconds": 5} | (model or {})}
        source = {"path": "data", "id": "id"} | (source or {})
        self.project.recipe({"web": {"source": source, "steps": steps, **settings}}, models=models)

    def build(self, rows, *steps, **settings):
        """Return the rows that come through the steps. A row may be given as its text."""
        rows = [{"text": row} if isinstance(row, str) else row for row in rows]
        self.project.write("data/a.jsonl", [{"id": f"r{number}"} | row for number, row in enumerate(rows)])
        self.recipe(*steps, **settings)
        self.project.build()
        return self.project.show()

    def rejects(self):
        return {row["_key"]: (row["_reason"], row["_reply"]) for row in self.project.show("--rejected")}


@pytest.fixture
def generating(project, model):
    return Generating(project, model)
