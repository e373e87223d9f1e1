"""Data-Juicer's operators for images and video, with tiny models of the architectures that they name."""

import io
import json

import av
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from dj_tests.assets.data_juicer.recipes import exported, recipe, texts
from dj_tests.embeddings import SMALL_MODEL
from dj_tests.pictures import encode, picture, write_rows

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
VISION = SIZES | {"image_size": 64, "patch_size": 16, "initializer_range": 0.2}
TEXT = SIZES | {"vocab_size": 30_522, "bos_token_id": 101, "eos_token_id": 102, "initializer_range": 0.2}
SQUARE = {"height": 64, "width": 64}
PICTURES = [picture(seed, (64, 64)) for seed in range(9)]
PNG = [encode(each, "PNG") for each in PICTURES]


def save(project, model_class, config, processor):
    torch.manual_seed(0)
    model = model_class(config).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        SMALL_MODEL, model_input_names=["input_ids", "attention_mask"]
    )
    for part in (model, tokenizer, processor):
        part.save_pretrained(project.folder / "model")
    return lambda image, text=None: model(
        **processor(image, return_tensors="pt"), **(tokenizer(text, return_tensors="pt") if text else {})
    )


@pytest.fixture
def clip(project):
    config = transformers.CLIPConfig(text_config=TEXT, vision_config=VISION)
    processor = transformers.CLIPImageProcessorPil(size=64, crop_size=64)
    run = save(project, transformers.CLIPModel, config, processor)
    return lambda image, text: torch.cosine_similarity(
        run(image, text).image_embeds, run(image, text).text_embeds
    ).item()


@pytest.fixture
def classifier(project):
    config = transformers.ViTConfig(id2label={0: "normal", 1: "flagged"}, **VISION)
    run = save(project, transformers.ViTForImageClassification, config, transformers.ViTImageProcessorPil(size=SQUARE))
    return lambda image: run(image).logits.softmax(-1)[0, 1].item()


def statistics(project, *process, **settings):
    recipe(project, *process, keep_stats_in_res_ds=True, **settings)
    project.build()
    return [row["__dj__stats__"] for row in exported(project)]


def video(pictures):
    """Lossless, with a key frame at every fourth."""
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        options = {"qp": "0", "g": "4", "sc_threshold": "0"}
        stream = container.add_stream("libx264rgb", rate=4, options=options, width=64, height=64, pix_fmt="rgb24")
        for each in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(each)))
        container.mux(stream.encode())
    return file.getvalue()


def test_images_by_their_shape_and_size_where_any_one_may_pass(project):
    wide = encode(Image.new("RGB", (40, 10)), "PNG")
    small = encode(Image.new("RGB", (8, 10)), "PNG")
    files = {"wide": wide, "both": [wide, small], "1010 bytes": small.ljust(1010), "1030 bytes": small.ljust(1030)}
    write_rows(project, files, "corpus.jsonl")
    shape = {"image_shape_filter": {"min_width": 0, "max_height": 10, "any_or_all": "all"}}
    both, _ = statistics(project, "image_aspect_ratio_filter", shape, {"image_size_filter": {"max_size": "1KB"}})
    assert texts(exported(project)) == ["both", "1010 bytes"]
    sides = {"image_width": [40, 8], "image_height": [10, 10]}
    assert both == {"aspect_ratios": [4, 0.8], "image_sizes": [len(wide), len(small)], **sides}


@pytest.mark.parametrize("keeps_statistics", [False, True])
def test_a_selector_ranks_rows_by_the_mean_of_their_images(project, keeps_statistics):
    widths = {"widest": [50, 2], "wide on average": [30, 40], "narrow": [9]}
    files = {text: [encode(Image.new("RGB", (width, 8)), "PNG") for width in widths[text]] for text in widths}
    write_rows(project, files, "corpus.jsonl")
    top = {"topk_specified_field_selector": {"field_key": "__dj__stats__.image_width", "topk": 1}}
    recipe(project, "image_shape_filter", top, keep_stats_in_res_ds=keeps_statistics)
    project.build()
    [row] = exported(project)
    kept = {"image_height": [8, 8], "image_width": [30, 40]} if keeps_statistics else None
    assert (row.pop("__dj__stats__", None), row["text"], sorted(row)) == (kept, "wide on average", ["images", "text"])


def test_copies_of_an_image_go_under_the_recipes_own_key(project):
    for number, content in enumerate([PNG[0], PNG[1]]):
        project.write(f"{number}.png", content)
    rows = [{"text": text, "photos": [f"{number}.png"]} for text, number in [("a", 0), ("b", 0), ("a", 0), ("a", 1)]]
    project.write("corpus.jsonl", rows)
    for considers_text, kept in ((False, [0, 3]), (True, [0, 1, 3])):
        recipe(project, {"image_deduplicator": {"consider_text": considers_text}}, image_key="photos")
        project.build()
        assert exported(project) == [rows[number] for number in kept]


def test_each_image_is_scored_against_its_own_chunk_without_the_special_tokens(project, clip):
    write_rows(project, {"<image>\na cat<|__dj__eoc|> a dog <image><|__dj__eoc|>": PNG[:2]}, "corpus.jsonl")
    similarity = {"image_text_similarity_filter": {"hf_clip": "./model", "min_score": -1}}
    [row] = statistics(project, similarity, image_special_token="<image>")
    expected = [clip(PICTURES[0], "a cat"), clip(PICTURES[1], "a dog")]
    assert row["image_text_similarity"] == pytest.approx(expected, abs=1e-4)


def test_blip_gives_the_probability_of_a_match(project):
    config = transformers.BlipConfig(text_config=TEXT | {"encoder_hidden_size": 16}, vision_config=VISION)
    processor = transformers.BlipImageProcessorPil(size=SQUARE)
    blip = save(project, transformers.BlipForImageTextRetrieval, config, processor)
    captions = ["a cat", "a dog that lies on the grass"]
    write_rows(project, {f"<__dj__image> {text}": PNG[n] for n, text in enumerate(captions)}, "corpus.jsonl")
    rows = statistics(project, {"image_text_matching_filter": {"hf_blip": "./model"}})
    expected = [blip(PICTURES[n], text).itm_score.softmax(-1)[0, 1].item() for n, text in enumerate(captions)]
    assert [row["image_text_matching_score"][0] for row in rows] == pytest.approx(expected, abs=2e-6)


def test_a_classifiers_second_label_flags_an_image(project, classifier):
    write_rows(project, {"a": PNG[0], "b": PNG[1]}, "corpus.jsonl")
    low, high = sorted(map(classifier, PICTURES[:2]))
    nsfw = {"image_nsfw_filter": {"hf_nsfw_model": "./model", "max_score": 1}}
    watermark = {"image_watermark_filter": {"hf_watermark_model": "./model", "prob_threshold": (low + high) / 2}}
    [row] = statistics(project, nsfw, watermark)
    assert row["image_nsfw_score"] == row["image_watermark_prob"] == [pytest.approx(low, abs=1e-4)]


def test_a_video_is_scored_by_its_key_frames_or_by_evenly_spread_ones(project, classifier):
    content = video(PICTURES)
    write_rows(project, {"whole": content, "cut": content[:500]}, "corpus.jsonl")
    key_frames = {"hf_nsfw_model": "./model", "max_score": 1, "reduce_mode": "max"}
    uniform = {"hf_watermark_model": "./model", "prob_threshold": 1, "frame_sampling_method": "uniform"}
    process = [{"video_nsfw_filter": key_frames}, {"video_watermark_filter": uniform}, "video_duration_filter"]
    [row] = statistics(project, *process)
    scores = np.array([classifier(each) for each in PICTURES])
    assert row["video_nsfw_score"] == [pytest.approx(scores[[0, 4, 8]].max(), abs=1e-4)]
    assert row["video_watermark_prob"] == [pytest.approx(scores[[0, 5, 8]].mean(), abs=1e-4)]
    assert row["video_duration"] == [2.25]
    assert "damaged" in project.show("--rejected", name="data")[0]["_value"]


def test_a_videos_middle_frame_is_scored_against_its_text(project, clip):
    write_rows(project, {"<__dj__video> a cat <|__dj__eoc|>": video(PICTURES[:8])}, "corpus.jsonl")
    settings = {"hf_clip": "./model", "min_score": -1, "frame_sampling_method": "uniform", "frame_num": 1}
    [row] = statistics(project, {"video_frames_text_similarity_filter": settings})
    assert row["video_frames_text_similarity"] == [pytest.approx(clip(PICTURES[4], "a cat"), abs=1e-4)]


def test_a_model_answers_the_text_about_the_image(project, model):
    model.refuse = lambda request: {"choices": [{"message": {"content": "Blocks."}, "finish_reason": "stop"}]}
    write_rows(project, {"What is it?": PNG[0]}, "corpus.jsonl")
    recipe(project, {"mllm_mapper": model.settings})
    project.build()
    assert texts(exported(project)) == ["Blocks."]
    assert "data:image/jpeg" in json.dumps(model.requests[-1])
