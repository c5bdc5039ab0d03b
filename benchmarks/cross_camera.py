"""Evaluates `mobile` on unseen cameras. Usage: cross_camera.py RECORDS OUT CAMERA... [--row NAME] [--seed N]

RECORDS holds `nuaa`. Each CAMERA is a directory of class directories. The cameras are partitioned into thirds; a model
trains on NUAA and two thirds, and its export is scored on the rest as in accuracy.py. Results in OUT are reused.
"""

from __future__ import annotations

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import Predictor, compute_row, print_row, select_evenly
from development_sets import list_frames
from perturbations import PERTURBATIONS

import padtf
from padtf.jobs.export import export
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.runs.run import find_runs

VARIANTS: dict[str, dict[str, Any]] = {
    "labelled": {},
    "unlabelled": {},
    "nuaa-alone": {},
    "nuaa-alone-full-update": {"update_fraction": 1.0},
}
FRAMES_PER_CLASS, PERTURBED_FRAMES_PER_CLASS = 60, 20


def prepare_camera(camera: Path, records: Path, *, unlabelled: bool) -> str:
    name = camera.name + "_unlabelled" * unlabelled
    if not (records / name).exists():
        prepare("folder", camera, name=name, records=records, unlabelled=unlabelled)
    return name


def train_and_evaluate(
    name: str, seed: int, test_cameras: list[Path], arguments: argparse.Namespace, directory: Path
) -> dict[str, Any]:
    """Return each test camera's EER, APCER and BPCER, unchanged and under each perturbation."""
    if not any(run.is_finished for run in find_runs(directory / "run")):
        training_cameras = [
            prepare_camera(c, arguments.records, unlabelled=name == "unlabelled")
            for c in arguments.cameras
            if c not in test_cameras
        ]
        train(
            ["nuaa", *training_cameras],
            records=arguments.records,
            recipe="mobile",
            seed=seed,
            out=directory / "run",
            **VARIANTS[name],
        )
    if not (directory / "export").exists():
        export(directory / "run", out=directory / "export")
    predictor, metrics = Predictor(padtf.load(directory / "export"), None, directory / "predictions.jsonl"), {}
    for camera in test_cameras:
        frames = select_evenly(list_frames(camera), FRAMES_PER_CLASS)
        detected_frames = [frame for frame in frames if predictor.predict_frame(frame).box]
        metrics[camera.name] = {"errors": compute_row(predictor, frames)[:3]} | {
            title: compute_row(predictor, select_evenly(detected_frames, PERTURBED_FRAMES_PER_CLASS), title)[:3]
            for title in PERTURBATIONS
            if name in ("labelled", "nuaa-alone")
        }
    return metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("cameras", type=Path, nargs="+")
    parser.add_argument("--row", action="append", choices=VARIANTS)
    parser.add_argument("--seed", action="append", type=int)
    parser.add_argument("--third", action="append", type=int, choices=(1, 2, 3))
    arguments = parser.parse_args()
    for name in arguments.row or VARIANTS:
        thirds = {third: arguments.cameras[third - 1 :: 3] for third in arguments.third or (1, 2, 3)}
        rates_by_title = defaultdict(list)
        print(f"\n{name}: EER, APCER and BPCER, or the share that passes")
        for third, test_cameras in ({0: arguments.cameras} if name.startswith("nuaa-alone") else thirds).items():
            for seed in arguments.seed or range(3):
                file = arguments.out / f"{name}-{third}-{seed}" / "figures.json"
                if not file.exists():
                    file.write_text(json.dumps(train_and_evaluate(name, seed, test_cameras, arguments, file.parent)))
                cameras = json.loads(file.read_text())
                print_row(
                    f"third {third}, seed {seed}",
                    np.mean([camera_metrics["errors"] for camera_metrics in cameras.values()], 0),
                )
                for camera, camera_metrics in cameras.items():
                    rates_by_title[camera].append(camera_metrics["errors"])
                    for title, values in camera_metrics.items():
                        rates_by_title[f"mean: {title}"].append(values)
        for title in sorted(rates_by_title, key=lambda title: title.startswith("mean")):
            print_row(title, np.mean(rates_by_title[title], 0))


if __name__ == "__main__":
    main()
