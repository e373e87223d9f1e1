"""The filters that run a model over images, and `dedup: semantic` of images."""

import pytest
import torch
import transformers
from PIL import Image

from dj_resources.compute import Compute
from dj_resources.models import vision
from dj_tests.embeddings import SMALL_MODEL
from dj_tests.pictures import encode, lying_on_its_side, picture, real_photos, write_rows

SOURCE = "data/a.jsonl"
SIGLIP = "google/siglip-base-patch16-224"
PICTURES = [picture(number) for number in range(11)]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """A tiny one with random weights."""
    folder = tmp_path_factory.mktemp("classifier")
    torch.manual_seed(1)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.ViTConfig(image_size=128, initializer_range=0.2, id2label={0: "safe", 1: "unsafe"}, **sizes)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ViTImageProcessorPil(size={"height": 128, "width": 128}).save_pretrained(folder)
    return str(folder)


def test_siglip_keeps_the_caption_that_fits_with_the_librarys_score(project, real_data):
    (path, (caption, *_)), (_, (other_caption, *_)) = list(real_photos().items())[:2]
    write_rows(project, {caption: path.read_bytes(), other_caption: path.read_bytes(), "": path.read_bytes()})
    project.dataset(SOURCE, filter=["image_text_score"])
    project.build()
    assert project.texts() == [caption]
    (_, _, score), no_text = project.drops()
    assert no_text == (3, "problem", "the row has no text")

    processor = transformers.AutoProcessor.from_pretrained(SIGLIP)
    inputs = processor(text=[other_caption], images=Image.open(path), padding="max_length", return_tensors="pt")
    with torch.inference_mode():
        outputs = transformers.AutoModel.from_pretrained(SIGLIP)(**inputs)
    assert score == pytest.approx(float(outputs.image_embeds @ outputs.text_embeds.T), abs=0.01)


def test_a_model_of_clips_architecture_scores_and_embeds(project):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    text_config = sizes | {"vocab_size": 30_522, "bos_token_id": 101, "eos_token_id": 102}
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=text_config, vision_config=sizes)).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        SMALL_MODEL, model_input_names=["input_ids", "attention_mask"]
    )
    processor = transformers.CLIPImageProcessorPil()
    for part in (model, tokenizer, processor):
        part.save_pretrained(project.folder / "clip")
    write_rows(project, dict.fromkeys(["blocks", "the same again"], encode(PICTURES[0], "PNG")))
    dedup = {"semantic": {"of": "image", "model": "./clip"}}
    project.dataset(
        SOURCE, steps=[{"annotate": {"match": {"image_text_score": {"model": "./clip"}}}}, {"dedup": dedup}]
    )
    project.build()
    outputs = model(**tokenizer("blocks", return_tensors="pt"), **processor(PICTURES[0], return_tensors="pt"))
    [row] = project.show()
    assert row["match"] == pytest.approx((outputs.image_embeds @ outputs.text_embeds.T).item(), abs=1e-4)


def test_a_classifier_scores_as_the_librarys_pipeline_does(project, classifier):
    files = {str(number): encode(image, "PNG") for number, image in enumerate(PICTURES)}
    files |= {"two": [files["0"], files["1"]], "turned": lying_on_its_side(PICTURES[0], "PNG")}
    files |= {"cut": files["0"][:200], "strip": encode(picture(1, (1, 60_000)), "PNG")}
    write_rows(project, files)
    settings = {"model": classifier, "label": "unsafe"}
    project.dataset(SOURCE, steps=[{"annotate": {"unsafe": {"image_classifier": settings}}}])
    project.build()
    *scores, two, turned, cut, strip = (row["unsafe"] for row in project.show())
    outputs = transformers.pipeline("image-classification", classifier)(PICTURES)
    expected = [each["score"] for output in outputs for each in output if each["label"] == "unsafe"]
    assert scores == pytest.approx(expected, abs=1e-4)
    assert (two, turned, cut) == (pytest.approx(max(scores[:2])), pytest.approx(scores[0]), None) and strip > 0

    median = sorted(scores)[5] + 1e-4
    project.dataset(SOURCE, filter=[{"image_classifier": settings | {"max_score": median}}])
    project.build()
    assert [text for text in project.texts() if text.isdigit()] == [str(n) for n in range(11) if scores[n] < median]


def test_a_model_sees_only_the_rows_that_reach_it_and_each_only_once(project, classifier, decodes):
    write_rows(project, {"small": encode(picture(1, (40, 30))), "large": encode(picture(2))})
    for min_side, max_score, sizes in [(64, 1, [(160, 120)]), (64, 0.9, []), (8, 0.9, [(40, 30)])]:
        decodes.clear()
        model = {"image_classifier": {"model": classifier, "label": "safe", "max_score": max_score}}
        project.dataset(SOURCE, filter=[{"image_size": {"min_side": min_side}}, model])
        project.build()
        assert decodes == sizes


def test_batches_are_halved_when_memory_runs_out(classifier, monkeypatch):
    scorer = vision.ImageClassScorer(classifier, None, Compute())
    expected = scorer.run(PICTURES.__getitem__, len(PICTURES))
    forward = scorer._forward

    def forward_in_little_memory(images, texts):
        if len(images["pixel_values"]) > 3:
            raise RuntimeError("CUDA out of memory")
        return forward(images, texts)

    monkeypatch.setattr(scorer, "_forward", forward_in_little_memory)
    assert scorer.run(PICTURES.__getitem__, len(PICTURES)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("rule", "settings", "message"),
    [
        ("image_classifier", {}, 'the model has the labels "safe", "unsafe". Set label'),
        ("image_classifier", {"label": "unsave"}, 'Did you mean "unsafe"?'),
        ("image_text_score", {}, "was not trained as a model of images and texts"),
    ],
)
def test_a_model_or_a_label_that_does_not_fit_is_named(project, classifier, rule, settings, message):
    write_rows(project, {"a": encode(PICTURES[0])})
    project.dataset(SOURCE, filter=[{rule: {"model": classifier, **settings}}])
    assert message in project.cli("run", "--no-dagster").err


def test_semantic_dedup_finds_a_crop_that_the_hash_misses(project, real_data):
    first, second = (Image.open(path) for path in list(real_photos())[:2])
    cropped = encode(first.crop((30, 20, first.width - 30, first.height - 20)))
    write_rows(project, {"first": encode(first), "second": encode(second), "cropped": cropped, "cut": cropped[:9000]})
    project.dataset(SOURCE, steps=[{"dedup": {"semantic": {"of": "image"}}}])
    project.build()
    assert project.texts() == ["first", "second"]
    assert [row["_reason"] for row in project.show("--rejected")] == ["semantic duplicate", "the file is truncated"]
    project.dataset(SOURCE, dedup="image")
    project.build()
    assert project.texts() == ["first", "second", "cropped"]
