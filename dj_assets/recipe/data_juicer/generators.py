"""Adapts the operators of Data-Juicer's that ask a language model. The prompts are our own."""

import os
from functools import partial
from typing import Any

from dj_assets.recipe.data_juicer.adapter import WORKING_PREFIX, Adapter, Operator, Statistic
from dj_assets.recipe.data_juicer.media_filters import use_media
from dj_assets.recipe.resource_settings import SETTINGS_BY_MODEL_KIND
from dj_assets.settings import RecipeError
from dj_assets.values import as_list

SAMPLING_SETTINGS = {
    "max_new_tokens": "max_tokens",
    "max_tokens": "max_tokens",
    "seed": "seed",
    "temperature": "temperature",
}
"""The keys of `sampling_params` that are settings of the step itself, each with its name there."""
DEFAULT_QA_MODEL = "alibaba-pai/pai-qwen1_5-7b-doc2qa"
OPENAI_URL = "https://api.openai.com/v1"
GRADES = ["0.2", "0.4", "0.6", "0.8", "1"]
"""Data-Juicer's grades from 1 to 5, which it divides by 5."""
VLLM_WARNING = "the model runs on torch here. To use vLLM, serve it, and give model and url."


def _pop_served_model(operator: Operator) -> dict[str, Any]:
    """Return the server that our own settings name, which any of these operators may be given."""
    settings = operator.settings
    if "url" not in settings:
        return {}
    return {key: settings.pop(key) for key in sorted(SETTINGS_BY_MODEL_KIND["served"]) if key in settings}


def _lift_sampling_settings(operator: Operator) -> None:
    """Turn `sampling_params` into `parameters`, and move out of that whatever the step has a setting for."""
    operator.rename("sampling_params", "parameters")
    parameters = operator.settings.get("parameters")
    if not isinstance(parameters, dict):
        return
    if str(parameters.pop("do_sample", "")).lower() == "true":
        parameters.setdefault("temperature", "1")
    for original_key, native_key in SAMPLING_SETTINGS.items():
        if original_key in parameters:
            operator.settings[native_key] = parameters.pop(original_key)
            operator.original_keys[native_key] = "sampling_params"
    if not parameters:
        operator.drop("parameters")


def _adapt_qa(operator: Operator) -> None:
    settings = operator.settings
    operator.model = _pop_served_model(operator) or {"local": settings.pop("hf_model", DEFAULT_QA_MODEL)}
    if "doc2qa" in str(operator.model).lower():  # That model was trained to be given the bare text.
        settings["prompt"] = "{text}"
        settings["max_tokens"] = "1024"
        settings.setdefault("max_num", "10")
    if operator.pop_flag("enable_vllm"):
        operator.warning = VLLM_WARNING
    if settings.pop("output_pattern", None):
        raise RecipeError("dj-assets reads the usual forms of reply by itself. Remove it.", "output_pattern")
    operator.drop("hf_model", "model_params")
    operator.rename("max_num", "pairs")
    _lift_sampling_settings(operator)


def _as_template(text: Any) -> str:
    return str(text).replace("{", "{{").replace("}", "}}")


def _pop_input(operator: Operator) -> str:
    """Return the template of the field that the operator reads."""
    return "{" + str(operator.settings.pop("field", "text")) + "}"


def _adapt_prompting(operator: Operator, prompt: str, into: str) -> None:
    operator.warning = operator.warning or OWN_PROMPT
    operator.settings |= {"prompt": prompt, "into": into}
    if "system_prompt" in operator.settings:
        operator.settings["system"] = _as_template(operator.settings.pop("system_prompt"))


def _adapt_local_model(operator: Operator, default: str) -> None:
    """For the operators that take the arguments of `generate` in transformers as settings of their own."""
    operator.model = _pop_served_model(operator) or {"local": operator.settings.get("hf_model", default)}
    operator.drop("hf_model")
    if operator.pop_number("num_beams") not in (None, 1):
        raise RecipeError("dj-assets has no beam search. Remove it.", "num_beams")
    operator.rename("max_new_tokens", "max_tokens", default="256")
    operator.settings.setdefault("temperature", "0.2")
    operator.settings["keep_cut_off"] = "true"
    if "top_p" in operator.settings:
        operator.settings["parameters"] = {"top_p": operator.settings.pop("top_p")}


def _adapt_api_or_local_model(operator: Operator, default: str, is_local_by_default: bool) -> None:
    name = operator.settings.pop("api_or_hf_model", default)
    is_local = operator.pop_flag("is_hf_model", is_local_by_default)
    uses_vllm = operator.pop_flag("enable_vllm")
    client = operator.settings.pop("model_params", {})
    if not isinstance(client, dict):
        raise RecipeError("write settings here, as key: value.", "model_params")
    if "api_key" in client:
        raise RecipeError("a key in a recipe would reach the logs. Put it in OPENAI_API_KEY.", "model_params")

    if served := _pop_served_model(operator):
        operator.model = {"model": name} | served
    elif is_local or uses_vllm:
        operator.model = {"local": name}
        operator.warning = f"{OWN_PROMPT} Also, {VLLM_WARNING}" if uses_vllm else None
    else:
        url = client.get("base_url") or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        operator.model = {"url": url, "model": name, "api_key_env": "OPENAI_API_KEY"}
    operator.drop("try_num")
    _lift_sampling_settings(operator)


def _adapt_augmentation(operator: Operator) -> None:
    _adapt_local_model(operator, "Qwen/Qwen2-7B-Instruct")
    prompt = f"{_as_template(operator.pop_required('task_sentence'))}\n\n{_pop_input(operator)}"
    _adapt_prompting(operator, prompt, operator.native_field(operator.pop_required("text_key_second")))


def _adapt_question_on_images(operator: Operator) -> None:
    use_media(operator, "image")
    _adapt_local_model(operator, "llava-hf/llava-v1.6-vicuna-7b-hf")
    operator.warning = ONE_ANSWER
    operator.settings["images"] = "true"
    field = operator.settings.get("field", "text")
    _adapt_prompting(operator, _pop_input(operator), field)


def _adapt_improvement(operator: Operator, part: str, instruction: str) -> None:
    _adapt_api_or_local_model(operator, "Qwen/Qwen2.5-7B-Instruct", is_local_by_default=True)
    fields = {key: operator.native_field(operator.settings.pop(f"{key}_key", key)) for key in ("query", "response")}
    prompt = f"Question:\n{{{fields['query']}}}\n\nAnswer:\n{{{fields['response']}}}\n\n{instruction}"
    _adapt_prompting(operator, f"{prompt} Keep its language, and reply with nothing else.", fields[part])


def _ask_for_verdict(operator: Operator, statistic: str, prompt: str, schema: Any, condition: dict[str, Any]) -> None:
    """Keep the model's verdict as a statistic, and drop the rows for which it does not meet the condition."""
    _adapt_api_or_local_model(operator, "gpt-4o", is_local_by_default=False)
    field = WORKING_PREFIX + statistic
    _adapt_prompting(operator, prompt, field)
    operator.settings["schema"] = {"type": "object", "properties": {"verdict": schema}, "required": ["verdict"]}
    operator.statistics[statistic] = Statistic(f"{field}.verdict", scorer=None)
    operator.follow_with("filter", "field", {"name": f"{field}.verdict"} | condition)


def _adapt_condition(operator: Operator) -> None:
    condition = _as_template(operator.pop_required("condition"))
    prompt = f"{_pop_input(operator)}\n\nDoes the text above meet this condition? {condition}"
    _ask_for_verdict(operator, "llm_condition_filter_result", prompt, {"type": "boolean"}, {"one_of": ["true"]})


def _adapt_grading(operator: Operator, statistic: str, quality: str) -> None:
    if "field" in operator.settings:
        raise RecipeError("this operator reads the fields that input_keys names. Write that instead.", "text_key")
    keys = as_list(operator.settings.pop("input_keys", operator.text_field))
    labels = as_list(operator.settings.pop("field_names", keys))
    if len(labels) != len(keys):
        raise RecipeError("give one name for each of input_keys.", "field_names")
    parts = [
        f"{_as_template(label)}:\n{{{operator.native_field(key)}}}" for label, key in zip(labels, keys, strict=True)
    ]
    prompt = "\n\n".join([*parts, f"Grade {quality}, from 0.2 for the least to 1 for the most."])
    bounds = {
        "min_value": operator.settings.pop("min_score", "0.5"),
        "max_value": operator.settings.pop("max_score", "1"),
    }
    _ask_for_verdict(operator, statistic, prompt, {"type": "number", "enum": GRADES}, bounds)


OWN_PROMPT = "The prompt is our own, so the replies differ."
ONE_GRADE = f"{OWN_PROMPT} The model gives one grade, and not the mean of several."
ONE_ANSWER = "The text becomes one answer about all of the row's images, and a row without any is set aside."
QA_DIFFERENCE = (
    "Long documents are cut into passages, and the rows have no `text`. The prompt is our own, except with a `doc2qa`"
    " model. `max_num` is 2 unless you set it, or 10 for that model."
)
DIFFICULTY = "how much knowledge and reasoning it takes to understand the text above"
QUALITY = "how correct, clear and informative the text above is"
BETTER_QUESTION = "Rewrite the question to be more specific, so that the same answer still fits it."
BETTER_ANSWER = "Rewrite the answer to be more complete and exact."

ADAPTERS = {
    "generate_qa_from_text_mapper": Adapter("qa", _adapt_qa, difference=QA_DIFFERENCE),
    "llm_condition_filter": Adapter("generate", _adapt_condition, difference=OWN_PROMPT),
    "llm_difficulty_score_filter": Adapter(
        "generate", partial(_adapt_grading, statistic="llm_difficulty_score", quality=DIFFICULTY), difference=ONE_GRADE
    ),
    "llm_quality_score_filter": Adapter(
        "generate", partial(_adapt_grading, statistic="llm_quality_score", quality=QUALITY), difference=ONE_GRADE
    ),
    "mllm_mapper": Adapter("generate", _adapt_question_on_images, difference=ONE_ANSWER),
    "optimize_query_mapper": Adapter(
        "generate", partial(_adapt_improvement, part="query", instruction=BETTER_QUESTION), difference=OWN_PROMPT
    ),
    "optimize_response_mapper": Adapter(
        "generate", partial(_adapt_improvement, part="response", instruction=BETTER_ANSWER), difference=OWN_PROMPT
    ),
    "sentence_augmentation_mapper": Adapter("generate", _adapt_augmentation, difference=OWN_PROMPT),
}
