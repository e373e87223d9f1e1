"""What steps declare about their rows and their facts is true of what they store."""

import json

import pytest
from pydantic import TypeAdapter

from dj_assets.engine.step import PieceStep
from dj_assets.pipeline import build_pipelines
from dj_assets.stages.registry import STAGES, STEP_STAGES
from dj_assets.store.tables import read_table
from dj_tests.embeddings import embed_by_length, embedding_with
from dj_tests.project import Project
from dj_tests.promises.test_versions import write_project
from dj_tests.servers import ScriptedModel


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("all_stages"))
    with ScriptedModel() as model, embedding_with(embed_by_length):
        write_project(project, model)
        project.build()
    return project.plan()


@pytest.fixture(scope="module")
def steps(plan):
    return [step for pipeline in build_pipelines(plan.recipe_file).values() for step in pipeline.steps]


def test_facts_have_the_declared_type_and_no_other_keys(plan, steps):
    for step in steps:
        for result in plan.results(step).values():
            if step.facts_type is None:
                assert result.facts == {}, step
                continue
            validated = TypeAdapter(step.facts_type).validate_json(json.dumps(result.facts), strict=True)
            assert validated.keys() == result.facts.keys(), step


def test_rows_have_the_columns_of_their_schema(plan, steps):
    checked_stages = set()
    for step in steps:
        if not isinstance(step, PieceStep) or not step.passes_rows:
            continue
        for piece, result in plan.require_all(step).items():
            schema = step.output_schema(piece)
            for batch in read_table(plan.store.output, result.table()):
                columns = set(batch.schema.names)
                expected = set() if schema.may_be_arrays and "text" not in columns else schema.columns
                assert columns >= {"_key", "_file", "_draw", *expected}, step
                assert schema.has_pairs == ("_passage" in columns), step
                checked_stages.add(step.kind)
    assert checked_stages == {"ingest", "pool", "vocabulary", "shards_pack", *STEP_STAGES}


def test_a_step_cannot_read_a_result_that_it_does_not_depend_on(plan, steps):
    by_name = {str(step): step for step in steps}
    results = plan.context(by_name["near/dedup"]).results
    assert results.require_all(by_name["web/ingest"])
    with pytest.raises(LookupError, match="near/dedup reads a result of clicks/ingest"):
        results.require_all(by_name["clicks/ingest"])


def test_the_registry_is_in_the_order_of_the_phases():
    phases = [stage.phase for stage in STAGES]
    assert phases == sorted(phases)
