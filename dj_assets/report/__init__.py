"""The HTML page on what a recipe kept and dropped. It reads stored results, a batch at a time, and stores nothing.

`sections` gathers what the page says about each dataset and blend, and `page` puts that into `templates/`. Nothing here
is specific to a stage: a stage adds its own part of the page through `dj_assets.panels`.
"""
