# yaml-language-server: $schema=recipe.schema.json
# Captioned images for a vision-language model, blended with plain text. It needs the extra `images`.
# Try it:  dj-assets run recipe.yaml
output: ${OUT:-out}

datasets:
  photos:
    # Each row names a file, by a path that starts at the row's own folder. Remove `id` if your rows have none.
    source: {path: data/photos/captions.jsonl, text: caption, media: [image], id: id}
    # For WebDataset tars, as img2dataset writes them:
    # source: "data/photos/*.tar"
    steps:
      # The cheap steps come first, so that the model sees fewer images.
      - filter: [image_size: {min_side: 64}, image_decodes]
        name: usable
      - annotate: {size: image_size}
        name: measure
      - dedup: {image: {keep: {highest: size.long_side}}}  # Keeps the largest copy of each picture.
      # The first run downloads this model, 0.8 GB. The score is kept in each sample's JSON.
      - annotate: {match: {image_text_score: {model: google/siglip-base-patch16-224}}}
        name: score
      - filter: [field: {name: match, min_value: 0.03}]  # Choose the threshold from the report. The scale is SigLIP's.
        name: matching
      - filter: [resize_images: {max_side: 336, format: jpeg, strip_metadata: true}]
        name: resize
    shards: {mix: dataset}  # Shuffles the whole dataset into full shards.

  # Some plain text keeps the language model from forgetting how to write.
  text:
    source: data/text
    filter: [normalize_whitespace, length: {min_chars: 100}]
    dedup: exact

blends:
  llava:
    mixed_types: true  # The trainer gets both CaptioningSample and TextSample.
    train:
      blend:
        - {dataset: photos, weight: 4}
        - {dataset: text, weight: 1}
