"""Trains small fastText, KenLM and SentencePiece models, in the files that those libraries load."""

import io
import math
import struct
from collections import Counter
from itertools import pairwise

import numpy as np
import sentencepiece

FASTTEXT_MAGIC = 793712314
FASTTEXT_VERSION = 12
SOFTMAX = 3
SUPERVISED = 3
SHARPNESS = 2
"""fastText takes the mean over a text's words, which by itself would leave every language uncertain."""
BACKOFF = 0.3


def train_fasttext(texts_by_language, max_words=20_000):
    """Naive Bayes on words, as a fastText classifier that has one dimension for each language."""
    counts = {language: Counter(" ".join(texts).lower().split()) for language, texts in texts_by_language.items()}
    words = ["</s>", *(word for word, _ in sum(counts.values(), Counter()).most_common(max_words))]
    frequencies = np.array([[each[word] / each.total() for each in counts.values()] for word in words])
    weights = np.log(frequencies + 1e-6)
    weights -= weights.mean(axis=1, keepdims=True)

    size = len(counts)
    # dim, ws, epoch, minCount, neg, wordNgrams, loss, model, bucket, minn, maxn, lrUpdateRate, t
    arguments = (size, 5, 5, 1, 5, 1, SOFTMAX, SUPERVISED, 0, 0, 0, 100, 1e-4)
    parts = [struct.pack("<2i12id", FASTTEXT_MAGIC, FASTTEXT_VERSION, *arguments)]
    parts.append(struct.pack("<3i2q", len(words) + size, len(words), size, len(words), -1))
    entries = [(word, 0) for word in words] + [(f"__label__{language}", 1) for language in counts]
    parts += [name.encode() + struct.pack("<xqb", 1, is_label) for name, is_label in entries]
    for matrix in (weights, SHARPNESS * np.eye(size)):
        parts.append(struct.pack("<?2q", False, *matrix.shape) + matrix.astype("<f4").tobytes())
    return b"".join(parts)


def train_sentencepiece(texts, size):
    model = io.BytesIO()
    lines = (line for text in texts for line in text.splitlines())
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=model, vocab_size=size, hard_vocab_limit=False, minloglevel=2
    )
    return model.getvalue()


def train_kenlm(texts, sentencepiece_model):
    """A bigram model of the texts' pieces, in the ARPA format."""
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model)
    sentences = [["<s>", *" ".join(tokenizer.encode_as_pieces(text)).split(), "</s>"] for text in texts]
    unigrams = Counter(piece for sentence in sentences for piece in sentence) + Counter(["<unk>"])
    bigrams = Counter(pair for sentence in sentences for pair in pairwise(sentence))
    total = unigrams.total()

    lines = ["\\data\\", f"ngram 1={len(unigrams)}", f"ngram 2={len(bigrams)}", "", "\\1-grams:"]
    lines += [
        f"{math.log10(count / total):.4f}\t{piece}\t{math.log10(BACKOFF):.4f}" for piece, count in unigrams.items()
    ]
    lines += ["", "\\2-grams:"]
    for (first, second), count in bigrams.items():
        lines.append(f"{math.log10((1 - BACKOFF) * count / unigrams[first]):.4f}\t{first} {second}")
    return "\n".join([*lines, "", "\\end\\", ""]).encode()
