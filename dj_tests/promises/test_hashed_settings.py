"""Fingerprints hash the names and the defaults of settings, so neither may change unnoticed."""

from pathlib import Path

import pytest
import yaml
from pydantic import Field

from dj_assets.filters import RULES, BatchFilter
from dj_assets.pipeline import load_recipe
from dj_assets.settings import Settings
from dj_assets.store.hashing import canonical_json

PINNED = yaml.safe_load(Path(__file__).with_name("hashed_settings.yaml").read_text())
RULE_WITH_ALIASES = """
from pydantic import ConfigDict, Field
from dj_assets.filters import Cleaner

class Trim(Cleaner):
    model_config = ConfigDict(alias_generator=str.upper)
    marks: str = Field(".", alias="from")
    repeat: int = 1

    def clean(self, text):
        return text.str.strip_chars(self.marks)
"""


def load_dataset(project, **sections):
    dataset = {"source": "data", "qa": {"model": "m"}, **sections}
    project.recipe({"web": dataset}, models={"m": {"url": "http://127.0.0.1:1/v1", "model": "unused"}})
    return load_recipe(project.path).recipe.datasets["web"]


def assert_hashes_as(settings, pinned):
    """Compare the JSON, because 0 and 0.0 are equal in Python and hash differently."""
    assert canonical_json(settings.dump()) == canonical_json(pinned)


@pytest.mark.parametrize("name", RULES)
def test_a_rule_hashes_as_pinned(project, name):
    pinned = PINNED["rules"][name]
    [rule] = load_dataset(project, filter=[{name: pinned.get("given")}]).filter
    assert_hashes_as(rule, pinned["dump"])
    if isinstance(rule, BatchFilter):
        assert sorted(rule.thresholds()) == pinned["thresholds"]


@pytest.mark.parametrize("name", PINNED["dedup"])
def test_a_dedup_method_hashes_as_pinned(project, name):
    assert_hashes_as(load_dataset(project, qa=None, dedup=name).dedup, PINNED["dedup"][name])


@pytest.mark.parametrize("key", PINNED["sections"])
def test_the_settings_of_a_stage_hash_as_pinned(project, key):
    pinned = PINNED["sections"][key]
    dataset = load_dataset(project, **{key: pinned["given"]})
    assert_hashes_as(getattr(dataset, key), pinned["dump"])


def test_a_renamed_attribute_is_hashed_by_its_key():
    class Renamed(Settings):
        shortest: int = Field(alias="min_chars")
        parent: str = Field(alias="from")

    settings = Renamed.model_validate({"min_chars": 3, "from": "web"})
    assert settings.dump() == {"min_chars": 3, "from_": "web"}
    assert settings.dump("min_chars") == {"min_chars": 3}
    with pytest.raises(KeyError, match="shortest"):
        settings.dump("shortest")


def test_a_users_rule_is_hashed_by_its_attributes_as_in_the_release(project):
    project.write("aliased_rules.py", RULE_WITH_ALIASES)
    [rule] = load_dataset(project, filter=[{"aliased_rules:Trim": {"from": "!"}}]).filter
    assert rule.dump() == {"marks": "!", "repeat": 1}
