"""Translates a recipe that was written for Data-Juicer, another tool, into the data of a native recipe."""

from dj_assets.recipe.data_juicer.translation import Translation, is_data_juicer

__all__ = ["Translation", "is_data_juicer"]
