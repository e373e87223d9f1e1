"""Adapts the operators of Data-Juicer's that keep or drop a row by its images, audio or video."""

import re
from collections.abc import Callable
from functools import partial

from dj_assets.recipe.data_juicer.adapter import Adapter, Operator
from dj_assets.settings import RecipeError, unknown_name_message

CLIP = "openai/clip-vit-base-patch32"
BLIP = "Salesforce/blip-itm-base-coco"
NSFW_MODEL = "Falconsai/nsfw_image_detection"
WATERMARK_MODEL = "amrul-hzz/watermark_detector"
FLAGGED_LABEL = "1"
"""Data-Juicer scores the second label of a classifier, whatever it is called."""
REDUCE_BY_MODE = {"avg": "mean", "max": "max", "min": "min"}


def use_media(operator: Operator, kind: str) -> None:
    key = operator.settings.pop(f"{kind}_key", None) or operator.recipe.get(f"{kind}_key", f"{kind}s")
    operator.media_keys[kind] = str(key)


def _adapt_media_filter(operator: Operator, adapt: Callable[[Operator], None], statistic: str | None = None) -> None:
    use_media(operator, operator.name.partition("_")[0])
    operator.rename("any_or_all", "require", default="any")
    operator.drop("trust_remote_code", "video_backend")
    adapt(operator)
    if statistic:
        operator.measures(statistic, combine="list")


def _adapter(
    native: str, adapt: Callable[[Operator], None], statistic: str | None = None, difference: str = ""
) -> Adapter:
    return Adapter(native, partial(_adapt_media_filter, adapt=adapt, statistic=statistic), difference=difference)


def _drop_zeros(operator: Operator, *keys: str) -> None:
    """A lower bound of 0 is none, and the native settings refuse it."""
    operator.drop(*(key for key in keys if re.fullmatch(r"[0.]+[a-zA-Z]*", str(operator.settings.get(key)))))


def _adapt_aspect_ratio(operator: Operator) -> None:
    operator.rename("min_ratio", "min_aspect_ratio", default="0.333")
    operator.rename("max_ratio", "max_aspect_ratio", default="3")
    _drop_zeros(operator, "min_aspect_ratio")
    operator.measures("aspect_ratios", only="aspect_ratio", combine="list")


def _adapt_shape(operator: Operator) -> None:
    _drop_zeros(operator, "min_width", "min_height")
    operator.measures("image_width", only="width", combine="list")
    operator.measures("image_height", only="height", combine="list")


def _adapt_file_size(operator: Operator) -> None:
    _drop_zeros(operator, "min_size")
    for bound in ("min", "max"):
        if size := operator.settings.get(f"{bound}_size"):  # In Data-Juicer, a KB has 1,024 bytes.
            operator.settings[f"{bound}_size"] = re.sub(r"(?i)([kmgtpe])b$", r"\1iB", str(size))
        operator.rename(f"{bound}_size", f"{bound}_bytes")
    operator.measures("image_sizes", only="bytes", combine="list")


def _adapt_duration(operator: Operator) -> None:
    operator.rename("min_duration", "min_seconds")
    operator.rename("max_duration", "max_seconds")


def _adapt_frames(operator: Operator) -> None:
    """Say which frames of a video are scored, and how their scores become one. An image has no such settings."""
    mode = str(operator.settings.pop("reduce_mode", "avg"))
    if mode not in REDUCE_BY_MODE:
        raise RecipeError(unknown_name_message("mode", mode, REDUCE_BY_MODE), "reduce_mode")
    if not operator.name.startswith("video"):
        return
    operator.settings["reduce"] = REDUCE_BY_MODE[mode]
    operator.rename("frame_num", "frames")
    method = str(operator.settings.pop("frame_sampling_method", "all_keyframes"))
    if method == "all_keyframes":
        operator.settings["frames"] = "key"
    elif method != "uniform":
        raise RecipeError(unknown_name_message("method", method, ["all_keyframes", "uniform"]), "frame_sampling_method")


def _adapt_caption_filter(operator: Operator) -> None:
    kind = operator.name.partition("_")[0]
    operator.require_flag("horizontal_flip", False)
    operator.require_flag("vertical_flip", False)
    operator.settings["placeholder"] = operator.recipe.get(f"{kind}_special_token", f"<__dj__{kind}>")
    operator.settings["section_end"] = operator.recipe.get("eoc_special_token", "<|__dj__eoc|>")
    _adapt_frames(operator)


def _adapt_similarity(operator: Operator) -> None:
    operator.rename("hf_clip", "model", default=CLIP)
    operator.settings.setdefault("min_score", "0.1")
    _adapt_caption_filter(operator)


def _adapt_matching(operator: Operator) -> None:
    operator.rename("hf_blip", "model", default=BLIP)
    operator.settings.setdefault("min_score", "0.003")
    _adapt_caption_filter(operator)


def _adapt_nsfw(operator: Operator) -> None:
    operator.rename("hf_nsfw_model", "model", default=NSFW_MODEL)
    operator.settings.setdefault("max_score", "0.5")
    operator.settings["label"] = FLAGGED_LABEL
    _adapt_frames(operator)


def _adapt_watermark(operator: Operator) -> None:
    operator.rename("hf_watermark_model", "model", default=WATERMARK_MODEL)
    operator.rename("prob_threshold", "max_score", default="0.8")
    operator.settings["label"] = FLAGGED_LABEL
    _adapt_frames(operator)


CAPTIONS = (
    "Several files in one chunk of text are each judged alone, and a file that has no special token is scored against"
    " the whole text."
)

ADAPTERS = {
    "audio_duration_filter": _adapter("audio_duration", _adapt_duration, "audio_duration"),
    "image_aspect_ratio_filter": _adapter("image_size", _adapt_aspect_ratio),
    "image_nsfw_filter": _adapter("image_classifier", _adapt_nsfw, "image_nsfw_score"),
    "image_shape_filter": _adapter("image_size", _adapt_shape),
    "image_size_filter": _adapter("image_size", _adapt_file_size),
    "image_text_matching_filter": _adapter("image_text_match", _adapt_matching, "image_text_matching_score", CAPTIONS),
    "image_text_similarity_filter": _adapter("image_text_score", _adapt_similarity, "image_text_similarity", CAPTIONS),
    "image_watermark_filter": _adapter("image_classifier", _adapt_watermark, "image_watermark_prob"),
    "video_duration_filter": _adapter("video_duration", _adapt_duration, "video_duration"),
    "video_frames_text_similarity_filter": _adapter(
        "video_text_score", _adapt_similarity, "video_frames_text_similarity", CAPTIONS
    ),
    "video_nsfw_filter": _adapter("video_classifier", _adapt_nsfw, "video_nsfw_score"),
    "video_watermark_filter": _adapter("video_classifier", _adapt_watermark, "video_watermark_prob"),
}
