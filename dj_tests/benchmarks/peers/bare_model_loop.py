"""Runs a model over all rows in batches, with nothing but transformers: KIND MODEL ROWS"""

import json
import sys
from pathlib import Path

import torch
import transformers
from PIL import Image

kind, name, rows_file = sys.argv[1:]
rows = [json.loads(line) for line in Path(rows_file).read_text().splitlines()]
auto_class = transformers.AutoModelForImageClassification if kind == "classifier" else transformers.AutoModel
model = auto_class.from_pretrained(name).eval()
processor = transformers.AutoProcessor.from_pretrained(name)
batch_size = 64 if kind == "text" else 8
if kind == "text":
    rows.sort(key=lambda row: len(row["text"]))

with torch.inference_mode():
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        texts = [row["text"] for row in batch]
        if kind == "text":
            model(**processor(texts, padding=True, truncation=True, return_tensors="pt"))
            continue
        images = [Image.open(Path(rows_file).parent / row["image"]).convert("RGB") for row in batch]
        options = {"text": texts, "padding": "max_length", "truncation": True} if kind == "pairs" else {}
        model(**processor(images=images, return_tensors="pt", **options))
