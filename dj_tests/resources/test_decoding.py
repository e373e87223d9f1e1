"""Both decoders against transformers' own unbatched `generate`, on tiny models with random weights."""

import copy

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from dj_resources.models import Request, Sampling
from dj_resources.models.decoding import BatchDecoder, LibraryDecoder, decoder_for
from dj_resources.models.prompts import Prompt

END_ID = 1
TINY = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "pad_token_id": 0,
    "eos_token_id": END_ID,
    "bos_token_id": 2,
    # With small or tied weights, a random model repeats one token whatever its context, and any decoder would pass.
    "initializer_range": 0.5,
    "tie_word_embeddings": False,
}
SLIDING_AND_FULL = ["sliding_attention", "full_attention"]
LINEAR_AND_FULL = ["linear_attention", "full_attention"]
BATCHED_ARCHITECTURES = {
    "llama": {},
    "gpt2": {},
    "mistral": {"sliding_window": 6},
    "gemma3_text": {"sliding_window": 6, "layer_types": SLIDING_AND_FULL},
    "gemma4_text": {  # Its last two layers reuse the keys and values of the first two.
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "sliding_window": 6,
        "layer_types": SLIDING_AND_FULL * 2,
        "vocab_size_per_layer_input": 64,
        "hidden_size_per_layer_input": 8,
        "global_head_dim": 8,
    },
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {
        "layer_types": LINEAR_AND_FULL,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
    "falcon_h1": {"mamba_d_ssm": 64, "mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 8},
}
LIBRARY_ARCHITECTURES = {
    "falcon_mamba": {},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "lru_width": 32, "w_init_variance_scale": 4.0},
    "minimax": {"layer_types": LINEAR_AND_FULL, "num_local_experts": 2},  # It has a cache class of its own.
    "bart": {"decoder_layers": 2, "decoder_ffn_dim": 32, "init_std": 0.5, "forced_eos_token_id": None},
}
ARCHITECTURES = BATCHED_ARCHITECTURES | LIBRARY_ARCHITECTURES


class NumberTokenizer:
    """Decodes each token as its number, so that a reply's text shows its exact tokens."""

    eos_token_id = END_ID

    def decode(self, ids, skip_special_tokens=True):
        return " ".join(map(str, ids))


TOKENIZER = NumberTokenizer()


def tiny_model(architecture):
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **TINY | ARCHITECTURES[architecture])
    model = AutoModelForCausalLM.from_config(config).eval()
    # Biases start at zero, which would hide padding that leaks into a recurrent state.
    for name, parameter in model.named_parameters():
        if name.endswith(".bias"):
            torch.nn.init.normal_(parameter, std=0.3)
    return model


def uneven_prompts(prefix=(5, 6, 7), **sampling):
    """Return prompts of different lengths, whose token limits make them leave a batch at different steps."""
    prompts = []
    for length, max_tokens in ((1, 9), (4, 3), (9, 11), (17, 6)):
        ids = [*prefix, *((7 * position + length) % 60 + 3 for position in range(length))]
        prompts.append(Prompt(Request((), Sampling(max_tokens, **sampling)), ids))
    return prompts


def replies_in_order(decoder, prompts):
    reply_by_ids = {tuple(prompt.ids): reply for prompt, reply in decoder.generate(prompts)}
    return [reply_by_ids[tuple(prompt.ids)] for prompt in prompts]


def library_tokens(model, prompt):
    max_tokens = prompt.request.sampling.max_tokens
    output = model.generate(torch.tensor([prompt.ids]), max_new_tokens=max_tokens, do_sample=False)
    return output[0, len(prompt.ids) :].tolist()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_replies_equal_those_of_unbatched_generate(architecture):
    model = tiny_model(architecture)
    decoder = decoder_for(TOKENIZER, copy.deepcopy(model))
    assert type(decoder) is (BatchDecoder if architecture in BATCHED_ARCHITECTURES else LibraryDecoder)
    for prompts in (uneven_prompts(), uneven_prompts(prefix=(5,))[1:] + uneven_prompts(prefix=(9,))[:1]):
        expected = [TOKENIZER.decode(library_tokens(model, prompt)) for prompt in prompts]
        assert len(set(" ".join(expected).split())) > 4, "The model says too little to tell right from wrong."
        assert [reply.text for reply in replies_in_order(decoder, prompts)] == expected


@pytest.mark.parametrize("architecture", ["llama", "falcon_mamba"])
def test_a_reply_ends_at_any_of_the_models_end_tokens(architecture):
    model = tiny_model(architecture)
    prompt = uneven_prompts()[2]
    tokens = library_tokens(model, prompt)
    model.generation_config.eos_token_id = [END_ID, tokens[3]]
    expected = tokens[: tokens.index(tokens[3]) + 1]

    [reply] = replies_in_order(decoder_for(TOKENIZER, model), [prompt])
    assert reply.text == TOKENIZER.decode(expected)
    assert (reply.cut_off, reply.prompt_tokens, reply.completion_tokens) == (False, len(prompt.ids), len(expected))


def test_both_decoders_sample_alike_and_ignore_the_publishers_defaults():
    model = tiny_model("llama")
    model.generation_config.update(do_sample=True, top_k=2, repetition_penalty=5.0, no_repeat_ngram_size=1)
    batch_decoder = decoder_for(TOKENIZER, model)
    library_decoder = LibraryDecoder(TOKENIZER, copy.deepcopy(model))

    outcomes = set()
    for sampling in ({}, {"temperature": 2, "seed": 1}, {"temperature": 2, "seed": 2, "parameters": {"top_p": 0.9}}):
        prompts = uneven_prompts(**sampling)
        replies = replies_in_order(library_decoder, prompts)
        assert replies == replies_in_order(batch_decoder, prompts)
        outcomes.add(tuple(replies))
    assert len(outcomes) == 3
