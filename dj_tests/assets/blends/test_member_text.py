"""The text that stands for a metadataset from elsewhere in a blend's fingerprint.

The expected texts were printed by the released code, commit 9db7660. If one differs, users' blends would become stale.
"""

import pytest
from pydantic import BaseModel

from dj_assets.blends.member_text import member_text
from dj_assets.energon.address import Address
from dj_assets.energon.metadataset_reader import read_metadataset
from dj_assets.recipe import Member
from dj_assets.recipe.member_settings import Aux, Budget, Exclude, Joiner, Range, Subset
from dj_resources.storage import Storage

METADATASET = """\
splits:
  train:
    weigh_by: tokens
    temperature: 2
    budget: {bytes: 2kB, max_repetitions: 1.5}
    blend:
      - path: "it's é"
        weight: 3
        split_part: val
        subset: {range: [10%, 57.5%]}
        subflavors: {n: 1, rate: 0.5, on: true, quoted: "007", list: [1, {k: v}], nothing: null}
        shuffle_over_epochs_multiplier: null
        exclude: {names: [a], file: bad.txt}
        aux: {notes: ./notes, files: "filesystem://./files", bare: photos}
        dataset_config: other.yaml
        split_config: few.yaml
        tokens: 1.2k
      - join: [{path: a}, {path: b, nonmatch: skip}]
        joiner: {__module__: my.samples, __class__: Pair}
        subset: [2, end]
  val:
    blend_epochized:
      - {path: a, repetitions: 2}
"""
RELEASED_TRAIN = (
    'Member(dataset=None, path=None, join={}, blend=(Member(dataset=None, path="it\'s é", join={}, blend=(), '
    "blend_epochized=(), weight=3.0, repetitions=1.0, nonmatch='error', split_part='val', "
    "subset=Subset(range=Range(first=0, last=None, low=0.1, high=0.575, is_absolute=False)), subflavors={'n': 1, "
    "'rate': 0.5, 'on': True, 'quoted': '007', 'list': [1, {'k': 'v'}], 'nothing': None}, "
    "shuffle_over_epochs_multiplier=None, exclude=Exclude(names=('a',), file='bad.txt'), aux={'notes': "
    "Aux(dataset=None, path='./notes', fs_path=None), 'files': Aux(dataset=None, path=None, fs_path='./files'), "
    "'bare': Aux(dataset='photos', path=None, fs_path=None)}, dataset_config='other.yaml', "
    "split_config='few.yaml', tokens=1200, joiner=None, weigh_by=None, temperature=None, budget=None), "
    "Member(dataset=None, path=None, join={0: Member(dataset=None, path='a', join={}, blend=(), "
    "blend_epochized=(), weight=1.0, repetitions=1.0, nonmatch='error', split_part=None, subset=None, "
    "subflavors={}, shuffle_over_epochs_multiplier=1, exclude=None, aux={}, dataset_config=None, "
    "split_config=None, tokens=None, joiner=None, weigh_by=None, temperature=None, budget=None), 1: "
    "Member(dataset=None, path='b', join={}, blend=(), blend_epochized=(), weight=1.0, repetitions=1.0, "
    "nonmatch='skip', split_part=None, subset=None, subflavors={}, shuffle_over_epochs_multiplier=1, exclude=None, "
    "aux={}, dataset_config=None, split_config=None, tokens=None, joiner=None, weigh_by=None, temperature=None, "
    "budget=None)}, blend=(), blend_epochized=(), weight=1.0, repetitions=1.0, nonmatch='error', split_part=None, "
    "subset=Subset(range=Range(first=2, last=None, low=0.0, high=1.0, is_absolute=True)), subflavors={}, "
    "shuffle_over_epochs_multiplier=1, exclude=None, aux={}, dataset_config=None, split_config=None, tokens=None, "
    "joiner=Joiner(module='my.samples', class_='Pair', function=None), weigh_by=None, temperature=None, "
    "budget=None)), blend_epochized=(), weight=1.0, repetitions=1.0, nonmatch='error', split_part=None, "
    "subset=None, subflavors={}, shuffle_over_epochs_multiplier=1, exclude=None, aux={}, dataset_config=None, "
    "split_config=None, tokens=None, joiner=None, weigh_by='tokens', temperature=2.0, budget=Budget(samples=None, "
    "tokens=None, bytes=2000, max_repetitions=1.5))"
)
RELEASED_VAL = (
    "Member(dataset=None, path=None, join={}, blend=(), blend_epochized=(Member(dataset=None, path='a', join={}, "
    "blend=(), blend_epochized=(), weight=1.0, repetitions=2.0, nonmatch='error', split_part=None, subset=None, "
    "subflavors={}, shuffle_over_epochs_multiplier=1, exclude=None, aux={}, dataset_config=None, "
    "split_config=None, tokens=None, joiner=None, weigh_by=None, temperature=None, budget=None),), weight=1.0, "
    "repetitions=1.0, nonmatch='error', split_part=None, subset=None, subflavors={}, "
    "shuffle_over_epochs_multiplier=1, exclude=None, aux={}, dataset_config=None, split_config=None, tokens=None, "
    "joiner=None, weigh_by=None, temperature=None, budget=None)"
)


@pytest.mark.parametrize(
    ("split", "expected"), [("train", RELEASED_TRAIN), ("val", RELEASED_VAL)], ids=["train", "val"]
)
def test_the_text_is_the_released_one(project, split, expected):
    address = Address(str(project.write("theirs.yaml", METADATASET)), is_relative=False)
    assert member_text(read_metadataset(address, Storage())[split]) == expected


@pytest.mark.parametrize("settings_class", [Member, Subset, Range, Exclude, Aux, Joiner, Budget])
def test_every_setting_shows_in_the_text(settings_class):
    """Otherwise a blend would stay fresh after an edit to that setting in a metadataset that it names."""
    is_model = issubclass(settings_class, BaseModel)
    names = list(settings_class.model_fields if is_model else settings_class._fields)
    build = settings_class.model_construct if is_model else settings_class

    def text_with(**changes):
        return member_text(build(**dict.fromkeys(names, 1) | changes))

    assert [name for name in names if text_with(**{name: 2}) == text_with()] == []
