"""The steps that hash the images of each piece, a part that the source is cut into."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dj_assets.engine.context import StepContext
from dj_assets.engine.image_cache import ImageCache, image_cache_records
from dj_assets.engine.pieces import Piece, Unit
from dj_assets.stages.dedup.config import Image
from dj_assets.stages.dedup.facts import PartialSignatureFacts
from dj_assets.stages.dedup.step import DedupSummaryStep
from dj_assets.store.records import Result

if TYPE_CHECKING:
    from dj_assets.engine.task import TaskContext


class ImageSummaryStep(DedupSummaryStep):
    """Gives each row a signature, from the perceptual hashes of its images."""

    facts_type = PartialSignatureFacts
    measures_images = True
    config: Image

    def compute(self, task: TaskContext, piece: Piece) -> None:
        from dj_assets.media.images import ImageReader
        from dj_assets.stages.dedup.images.signatures import summarize_images
        from dj_assets.stages.dedup.summarizing import write_summaries

        cache = ImageCache(task, self, piece)
        batches = self.text_batches(task, piece)
        summaries = task.map(
            lambda batch: summarize_images(self.config, batch, ImageReader(task.compute, cache)), batches
        )
        write_summaries(task, summaries)
        cache.save()

    def extra_records(self, context: StepContext, unit: Unit) -> list[str]:
        return image_cache_records(self, unit)

    def warnings(self, context: StepContext, results: list[Result]) -> list[str]:
        facts = [result.facts_as(PartialSignatureFacts) for result in results]
        warnings = self.describe_lack_of_images(results)
        several = sum(each["with_several_images"] for each in facts)
        if several and self.config.against and "match" not in self.config.model_fields_set:
            warnings.append(
                f'{self.name}: {several:,} of the rows of "{self.upstream.name}" have several images, and match only'
                " rows that have all of them. To drop a row for one image, set match: any."
            )
        return warnings


class ImageAgainstStep(ImageSummaryStep):
    """Hashes the images of the rows that another dataset kept."""

    is_against = True
