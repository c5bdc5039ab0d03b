"""`padtf demo`: prepares, trains, evaluates, exports and predicts on a simulated dataset."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from padtf.errors import PadError, PadWarning
from padtf.evaluation.figures import Figures
from padtf.extras import require_extras
from padtf.files.directories import create_gitignored_directory, roll_back_on_error
from padtf.files.paths import require_local_path
from padtf.jobs.evaluate import evaluate
from padtf.jobs.export import export
from padtf.jobs.predict import predict
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.logging_utils import emit_warning, logger
from padtf.runs.run import DEFAULT_RUNS_DIRECTORY, iter_numbered_paths
from padtf.simulate import SIMULATED_WARNING

STEP_COUNT = 50
SPLIT_SIZES = {"train": 50, "dev": 20, "test": 20}
EXAMPLE_SUBDIRECTORIES = ("real", "fake/print", "fake/screen")


@require_extras("tensorflow", feature="demo")
def demo(out: str | Path | None = None, *, weights: str | Path | None = None) -> tuple[Figures, list[dict[str, Any]]]:
    """Run the full pipeline on simulated frames.

    Args:
        out: A new local directory for all output. Defaults to `runs/demo-NNN`.
        weights: A file with MobileNet's pretrained weights, in place of the download.

    Returns:
        The evaluation metrics, and the exported model's predictions for four example images.

    Raises:
        ConfigurationError: `out` is not local, or not empty.
        DependencyError: TensorFlow or the pretrained weights are unavailable.
    """
    from padtf.backbones import mobilenet
    from padtf.backbones.download import download_checkpoint
    from padtf.simulate.frames import write_simulated_dataset

    unused_paths = (path for path in iter_numbered_paths(DEFAULT_RUNS_DIRECTORY, "demo") if not path.exists())
    output_directory = require_local_path(out, "--out") if out else next(unused_paths)
    data_directory, records_directory = output_directory / "data", output_directory / "records"
    run_directory, export_directory = output_directory / "run", output_directory / "export"
    with roll_back_on_error(output_directory):
        logger.warning(SIMULATED_WARNING)
        weights = weights or download_checkpoint(mobilenet.REPOSITORY)
        create_gitignored_directory(output_directory)
        logger.info(f"simulating captures in {data_directory}")
        write_simulated_dataset(data_directory, SPLIT_SIZES)
        prepare("folder", data_directory, name="demo", records=records_directory)
        train(
            "demo",
            records=records_directory,
            backbone="mobilenet",
            weights=weights,
            steps=STEP_COUNT,
            out=run_directory,
        )
        metrics = evaluate("demo", records=records_directory, model=run_directory)
        export(run_directory, out=export_directory)
    logger.info(f"exported to {export_directory}; try `padtf predict --model {export_directory} FILE`")
    example_paths = [min((data_directory / "test" / name).iterdir()) for name in EXAMPLE_SUBDIRECTORIES]
    return metrics, list(predict(export_directory, [*example_paths, export_directory / "golden" / "noise.png"]))


def predict_with_ready_model(paths: Sequence[str]) -> list[dict[str, Any]]:
    """Predict `paths` with the ready model. The demo is complete by then, so a failed download only warns."""
    try:
        return list(predict(None, paths))
    except PadError as error:
        emit_warning(f"skipped the ready model: {error}", PadWarning)
        return []
