"""Times our decoding loop and transformers' ways of batching on the same QA prompts: MODEL PASSAGES MODE:SIZE ...

The modes are the keys of `DECODERS`. The size is prompts in a batch, or for `continuous` tokens in a step. The modes
take turns in one process, on one copy of the model, and each prints a line of JSON when it has finished.
"""

import copy
import json
import os
import sys
import time
from itertools import takewhile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, ContinuousBatchingConfig, GenerationConfig

from dj_assets.stages.qa.config import QaConfig
from dj_assets.stages.qa.prompt import Prompt as QaPrompt
from dj_resources.models import LocalModel
from dj_resources.models.decoding import decoder_for
from dj_resources.models.prompts import Prompt, prompt_ids
from dj_tests.pages import paragraphs

# Continuous batching shares only whole pages between prompts, so small pages share the most.
PAGE_TOKENS = 16
CACHE_PAGES = 1024


def qa_prompts(model_name, tokenizer, count):
    """Return the default QA prompt for `count` evenly spaced XQuAD paragraphs, sorted by length."""
    texts = paragraphs(Path(os.environ["DJ_TEST_DATA"]), "en")
    texts = texts[:: len(texts) // count][:count]
    template = QaPrompt(QaConfig(model="m"), LocalModel(model_name))
    prompts = [Prompt(request, prompt_ids(tokenizer, request)) for request in map(template.request, texts)]
    return sorted(prompts, key=lambda prompt: len(prompt.ids))


def batches(prompts, size):
    return [prompts[start : start + size] for start in range(0, len(prompts), size)]


def greedy(tokenizer, prompts):
    max_tokens = prompts[0].request.sampling.max_tokens
    return GenerationConfig(max_new_tokens=max_tokens, do_sample=False, eos_token_id=tokenizer.eos_token_id)


def decode_with_our_loop(tokenizer, model, prompts, batch_size):
    decoder = decoder_for(tokenizer, model)
    texts = {}
    for batch in batches(prompts, batch_size):
        for prompt, reply in decoder.generate(batch):
            texts[tuple(prompt.ids)] = reply.text.removeprefix(prompt.request.opening)
    return [texts[tuple(prompt.ids)] for prompt in prompts]


def decode_padded(tokenizer, model, prompts, batch_size):
    texts = []
    for batch in batches(prompts, batch_size):
        inputs = tokenizer.pad({"input_ids": [each.ids for each in batch]}, padding_side="left", return_tensors="pt")
        output = model.generate(**inputs, generation_config=greedy(tokenizer, batch))
        prompt_width = inputs["input_ids"].shape[1]
        texts += tokenizer.batch_decode(output[:, prompt_width:], skip_special_tokens=True)
    return texts


def decode_from_cached_prefix(tokenizer, model, prompts, batch_size):
    """Read the tokens that all prompts begin with once, and pad between those and the rest of each prompt."""
    columns = zip(*(prompt.ids[:-1] for prompt in prompts), strict=False)
    prefix = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
    with torch.inference_mode():
        prefix_cache = model(torch.tensor([prefix]), use_cache=True, logits_to_keep=1).cache
    texts = []
    for batch in batches(prompts, batch_size):
        suffixes = [prompt.ids[len(prefix) :] for prompt in batch]
        padded = tokenizer.pad({"input_ids": suffixes}, padding_side="left", return_tensors="pt")
        prefix_ids = torch.tensor([prefix] * len(batch))
        input_ids = torch.cat([prefix_ids, padded["input_ids"]], dim=1)
        mask = torch.cat([torch.ones_like(prefix_ids), padded["attention_mask"]], dim=1)
        cache = copy.deepcopy(prefix_cache)
        cache.batch_repeat_interleave(len(batch))
        output = model.generate(input_ids, attention_mask=mask, cache=cache, generation_config=greedy(tokenizer, batch))
        texts += tokenizer.batch_decode(output[:, input_ids.shape[1] :], skip_special_tokens=True)
    return texts


def decode_continuously(tokenizer, model, prompts, step_tokens):
    """Without flash attention, each token of a step is scored against every request's cache, so small steps win."""
    config = ContinuousBatchingConfig(page_size=PAGE_TOKENS, num_blocks=CACHE_PAGES, max_batch_tokens=step_tokens)
    outputs = model.generate_batch([each.ids for each in prompts], greedy(tokenizer, prompts), config, warmup=False)
    return [tokenizer.decode(output.generated_tokens, skip_special_tokens=True) for output in outputs.values()]


DECODERS = {
    "ours": decode_with_our_loop,
    "padded": decode_padded,
    "cached-prefix": decode_from_cached_prefix,
    "continuous": decode_continuously,
}


def main(model_name, passage_count, *modes):
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype="float32").eval()
    prompts = qa_prompts(model_name, tokenizer, int(passage_count))
    with torch.inference_mode():  # The first pass reads the weights from disk, which no decoder should pay for.
        model(torch.tensor([prompts[0].ids[:16]]))

    for mode in modes:
        name, size = mode.split(":")
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        texts = DECODERS[name](tokenizer, model, prompts, int(size))
        result = {
            "mode": mode,
            "seconds": time.perf_counter() - wall_start,
            "cpu_seconds": time.process_time() - cpu_start,
            "load_average": os.getloadavg()[0],
            "texts": texts,
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
