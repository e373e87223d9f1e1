"""Decodes photos, keeps the first with each perceptual hash, and shrinks those, by Daft: ROWS OUT

Daft resizes to one size, so this takes the one that most of the photos have with a longer side of 256.
"""

import sys
from pathlib import Path

import daft
from daft import col
from daft.functions import decode_image, download, encode_image, image_hash, resize

rows_file, out = sys.argv[1:]
rows = daft.read_json(rows_file).into_batches(32)
rows = rows.with_column("pixels", decode_image(download(f"{Path(rows_file).resolve().parent}/" + col("image")), "null"))
rows = rows.where(col("pixels").not_null())
rows = rows.select("text", hash=image_hash(col("pixels")), jpg=encode_image(resize(col("pixels"), 256, 192), "JPEG"))
rows.distinct("hash").write_parquet(out)
