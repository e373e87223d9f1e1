"""`generate` with `images: true`: what a server is sent, and what SmolVLM makes of real photos."""

import base64
import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from PIL import Image

from dj_resources.errors import UserError
from dj_tests.loaders import in_order
from dj_tests.pictures import decode, encode, lying_on_its_side, picture, real_photos, write_rows
from dj_tests.project import BIN
from dj_tests.servers import free_port, serving

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
ONE_TILE = {"mm_processor_kwargs": {"do_image_splitting": False}}
QUESTION = "What is the main object in this photo? Answer in one word."
TEXT_BACKEND = """
from dj_resources.models import LanguageModel

class TextOnly(LanguageModel):
    def __init__(self, model):
        self.name = model

    def identity(self):
        return self.name

    def complete(self, requests, compute, deliver):
        raise AssertionError("It was asked.")
"""


def generate(project, model_settings, **settings):
    step = {"generate": {"model": "m", "images": True} | settings}
    project.recipe({"web": {"source": "data/*.jsonl", "steps": [step]}}, models={"m": model_settings})
    project.build()


def as_sent(message):
    """Each part of a message: an image's format, mode and size, or a text."""
    if isinstance(message["content"], str):
        return [message["content"]]
    *image_parts, text_part = message["content"]
    urls = [part["image_url"]["url"].removeprefix("data:image/jpeg;base64,") for part in image_parts]
    images = [decode(base64.b64decode(url)) for url in urls]
    return [*((image.format, image.mode, image.size) for image in images), text_part["text"]]


def test_a_server_gets_each_image_upright_and_shrunk_as_a_jpeg(project, model):
    files = {
        "turned": lying_on_its_side(picture(1, (300, 400))),
        "two": [encode(picture(2).convert("RGBA"), "PNG"), encode(picture(3, (50, 40)).convert("CMYK"))],
        "cut": encode(picture(4))[:1000],
        "none": [],
    }
    write_rows(project, files)
    generate(project, model.settings, prompt="{text}", into="caption", max_image_side=200)
    assert sorted((as_sent(request["messages"][0]) for request in model.requests), key=len) == [
        [("JPEG", "RGB", (150, 200)), "turned"],
        [("JPEG", "RGB", (160, 120)), ("JPEG", "RGB", (50, 40)), "two"],
    ]
    reasons = [row["_reason"] for row in project.show("--rejected")]
    assert reasons == ["its image cannot be read: the file is truncated", "the row has no image"]


def test_replies_are_stored_by_the_images_content(project, model):
    first, second = encode(picture(1)), encode(picture(2))
    write_rows(project, {"a": first, "the same photo": first})
    generate(project, model.settings, prompt="Describe it.")
    assert len(model.requests) == 1
    shutil.rmtree(project.folder / "data")
    shutil.rmtree(project.out / ".work")
    write_rows(project, {"moved": first, "new": second}, "data/b.jsonl")
    project.build()
    assert len(model.requests) == 2
    project.write("data/b_files/0_0.jpg", encode(picture(3)))
    project.build()
    assert len(model.requests) == 3


def test_an_image_goes_with_the_turn_that_has_its_marker_or_its_part(project, model):
    project.write("data/a.jpg", encode(picture(1)))

    def turns(third):
        return [{"role": role, "content": text} for role, text in [("user", "Hi"), ("assistant", "Yes?"), third]]

    def with_part(url):
        return ("user", [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Part?"}])

    rows = [
        {"image": "a.jpg", "messages": turns(("user", "<image>\nMarker?"))},
        {"messages": turns(with_part("a.jpg"))},
        {"messages": turns(("user", "Plain?"))},
        {"messages": turns(with_part("https://example.org/a.jpg"))},
    ]
    project.write("data/a.jsonl", rows)
    generate(project, model.settings, into="messages")
    image = ("JPEG", "RGB", (160, 120))
    sent = sorted(
        ([as_sent(each) for each in request["messages"]] for request in model.requests), key=lambda m: m[2][-1]
    )
    assert sent == [[["Hi"], ["Yes?"], last] for last in ([image, "Marker?"], [image, "Part?"], ["Plain?"])]
    assert "<image>" in project.texts()[0]
    [link] = project.show("--rejected")
    assert link["_reason"] == "the conversation has media that are not among the row's images"


def write_photos(project):
    """A motorcycle on a path, and a woman who cuts a cake."""
    first, second = list(real_photos())[:2]
    write_rows(project, {"bike": encode(Image.open(first).crop((280, 0, 560, 360))), "cake": second.read_bytes()})


def assert_each_is_recognized(answers):
    bike, cake = (answer.lower() for answer in answers)
    assert ("bike" in bike or "motorcycle" in bike) and ("cake" in cake or "knife" in cake), answers


def test_a_local_vision_model_answers_about_each_photo(project, real_data):
    write_photos(project)
    project.write("data/b.jsonl", [{"instruction": "Say <fake_token_around_image>", "output": "No."}])
    generate(project, {"local": SMOLVLM}, prompt=QUESTION, into="messages", max_tokens=8, parameters=ONE_TILE)
    samples = in_order(project.out / "web.yaml")
    assert {sample.context for sample in samples} == {QUESTION}
    assert_each_is_recognized([sample.answers[0] for sample in samples])
    assert "control tokens" in project.show("--rejected")[0]["_reply"]


def test_a_local_model_of_text_is_refused(project):
    write_rows(project, {"a": encode(picture(1))})
    with pytest.raises(UserError, match="does not read images"):
        generate(project, {"local": "HuggingFaceTB/SmolLM2-135M-Instruct"}, prompt="Describe it.")


def test_a_backend_that_was_written_for_text_is_refused(project):
    project.write("text_backend.py", TEXT_BACKEND)
    write_rows(project, {"a": encode(picture(1))})
    with pytest.raises(UserError, match="does not set takes_images"):
        generate(project, {"backend": "text_backend:TextOnly", "model": "any"}, prompt="Describe it.")


@pytest.mark.long
def test_a_real_server_answers_about_each_photo(project, real_data):
    folder = project.folder / "model"
    download = Path(snapshot_download(SMOLVLM, allow_patterns=["*.json", "merges.txt", "model.safetensors"]))
    shutil.copytree(download, folder)
    config = json.loads((folder / "preprocessor_config.json").read_text())
    (folder / "preprocessor_config.json").write_text(json.dumps(config | ONE_TILE["mm_processor_kwargs"]))
    write_photos(project)
    port = free_port()
    command = [BIN / "transformers", "serve", folder, "--host", "127.0.0.1", "--port", port, "--dtype", "float32"]
    with serving(command, f"http://127.0.0.1:{port}/health"):
        generate(project, {"url": f"http://127.0.0.1:{port}/v1", "model": str(folder)}, prompt=QUESTION, max_tokens=8)
    assert_each_is_recognized(project.texts())
