"""Writes shards on an Apache Beam runner. Its workers must see the dataset and the records at the same paths."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from padtf.datasets.base import Sample
from padtf.errors import ConfigurationError
from padtf.extras import require_extras
from padtf.records.extract import extract_records
from padtf.records.manifest import RecordSettings, UnreadableSample
from padtf.records.writer import write_shard
from padtf.runtime.interpreter import FrameInterpreter


def write_shards_with_beam(
    directory: Path,
    shards: dict[str, list[Sample]],
    settings: RecordSettings,
    aligner_tflite: bytes,
    runner: str,
    pipeline_options: Sequence[str],
) -> list[UnreadableSample]:
    """Write `shards` and return the unreadable samples. Tasks are idempotent, so a runner may retry them."""
    with require_extras("beam", feature="--runner"):
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions
    try:
        pipeline = beam.Pipeline(runner, options=PipelineOptions(list(pipeline_options)))
    except ValueError as error:
        raise ConfigurationError(str(error)) from None
    with tempfile.TemporaryDirectory(dir=directory.resolve(), prefix=".beam-") as temporary_directory:
        with pipeline:
            tasks = pipeline | beam.Create(list(shards.items()))
            (
                tasks
                | beam.FlatMap(_write_shard_task, directory.resolve(), settings, aligner_tflite)
                | beam.io.WriteToText(f"{temporary_directory}/unreadable")
            )
        return [
            json.loads(line)
            for file in Path(temporary_directory).glob("unreadable*")
            for line in file.read_text().splitlines()
        ]


def _write_shard_task(
    task: tuple[str, list[Sample]], directory: Path, settings: RecordSettings, aligner_tflite: bytes
) -> Iterator[str]:
    """Write one shard, and return its unreadable samples as JSON lines."""
    shard, samples = task
    aligner = FrameInterpreter(aligner_tflite)
    results = [extract_records(sample, settings, aligner) for sample in samples]
    write_shard(directory, shard, [(result.entry, result.records) for result in results if not result.error_message])
    return (json.dumps(result.to_unreadable_sample()) for result in results if result.error_message)
