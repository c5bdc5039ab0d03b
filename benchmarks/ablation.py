"""Compares paper 1's recipes: trained on phone_replay, and tested on other people, cameras and phones.

Usage: ablation.py DATA OUT [--variant NAME] [--backbone NAME] [--seed N] [--steps N] [--batch N]

DATA holds phone_replay, camera_*, selfies and hagrid_b. Prints rates in percent over single-face frames, as a mean over
the seeds and their range. Records and results that exist in OUT are reused, and an interrupted run is resumed.
"""

from __future__ import annotations

import argparse
import csv
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from development_sets import HELD_OUT_CAMERAS, list_frames

from padtf.datasets.base import ATTACK, BONA_FIDE
from padtf.evaluation.metrics import compute_error_rates
from padtf.evaluation.roc import compute_roc
from padtf.evaluation.scores import Scores
from padtf.evaluation.thresholds import select_thresholds
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.recipes import load_model
from padtf.recipes.base import score_frames
from padtf.records.dataset import Records
from padtf.records.loader import Loader
from padtf.records.subset import Subset, build_frame_scores
from padtf.runs.run import Run, find_runs

# `threshold` does not change the weights, and the figures at dev's EER, which is the default, are always computed too.
_RECORDED_ONLY = {"dataset": "phone_replay", "threshold": "midpoint"}
VARIANTS: dict[str, dict[str, Any]] = {
    "patch-shuffle": _RECORDED_ONLY,
    "unstitched": {**_RECORDED_ONLY, "stitch": "none"},
    "deeppixbis": {**_RECORDED_ONLY, "recipe": "deeppixbis"},
    "open-photos": {"dataset": ["phone_replay", "photos"], "open_photos": True},
}
# Indexed by the subject's number modulo 4. Each species has four consecutive subjects, so each split has every species.
SPLIT_CYCLE = ("train", "train", "dev", "test")
FRAMES_PER_CLIP, FRAMES_PER_CAMERA_CLASS = 4, 30


def list_phone_replay_rows(directory: Path) -> Iterator[dict[str, Any]]:
    for row in csv.DictReader((directory / "manifest.csv").read_text("utf-8").splitlines()):
        split = SPLIT_CYCLE[int(row["subject"].lstrip("p")) % len(SPLIT_CYCLE)]
        yield row | {"path": directory / row["path"], "split": split}


def sample_test_rows(directory: Path, count_per_class: int | None) -> Iterator[dict[str, Any]]:
    frames = list_frames(directory)
    for label in (BONA_FIDE, ATTACK):
        paths = [frame.path for frame in frames if frame.is_attack == (label == ATTACK)]
        for index in sorted(np.random.default_rng(0).permutation(len(paths))[:count_per_class]):
            yield {"path": paths[index], "label": label, "split": "test"}


def prepare_test_subsets(data_directory: Path, output_directory: Path) -> dict[str, Subset]:
    """Prepare the records that `output_directory` lacks, and return the test split of each labelled set."""
    rows_by_name = {
        "phone_replay": list_phone_replay_rows(data_directory / "phone_replay"),
        "selfies": sample_test_rows(data_directory / "selfies", None),
        **{path.name: sample_test_rows(path, FRAMES_PER_CAMERA_CLASS) for path in data_directory.glob("camera_*")},
    }
    records_directory, subsets = output_directory / "records", {}
    for name, (*rows,) in rows_by_name.items():
        manifest_path = output_directory / "manifests" / f"{name}.csv"
        if not (records_directory / name).exists():
            manifest_path.parent.mkdir(parents=True, exist_ok=True)
            with manifest_path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
            prepare("folder", manifest_path, name=name, records=records_directory, frames=FRAMES_PER_CLIP)
        records = Records.find(name, records_directory)
        subsets[name] = Subset(records, [entry for entry in records.entries if entry.sample.split == "test"])
    if not (records_directory / "photos").exists():
        prepare("folder", data_directory / "hagrid_b", name="photos", records=records_directory, unlabelled=True)
    return subsets


def compute_eer(scores: Scores) -> float:
    return compute_roc(*scores.split_by_class()).compute_eer()[1]


def compute_figures(run: Run, scores: Mapping[str, Scores]) -> dict[str, Any]:
    """Return the error rates as fractions: at the thresholds of `run`, and at those of the EER on its dev split."""
    test, cameras = scores["phone_replay"], {name: scores[name] for name in scores if name.startswith("camera_")}
    figures: dict[str, Any] = {
        "dev EER": compute_eer(run.dev),
        "test EER": compute_eer(test),
        "cameras EER": np.mean([compute_eer(camera) for camera in cameras.values()]),
        "held-out cameras EER": np.mean([compute_eer(cameras[name]) for name in HELD_OUT_CAMERAS]),
    }
    for suffix, thresholds in (("", run.result["thresholds"]), (" at dev's EER", select_thresholds(run.dev))):
        for unit, unit_scores in (("frame", test), ("video", test.average_by_video())):
            rates: Mapping[str, Any] = compute_error_rates(unit_scores, thresholds[unit])
            figures |= {f"test {unit} {name.upper()}{suffix}": rates[name] for name in ("apcer", "bpcer", "acer")}
        figures[f"selfies BPCER{suffix}"] = compute_error_rates(scores["selfies"], thresholds["frame"])["bpcer"]
        camera_rates: list[Any] = [compute_error_rates(camera, thresholds["frame"]) for camera in cameras.values()]
        for name in ("apcer", "bpcer"):
            figures[f"cameras {name.upper()}{suffix}"] = np.mean([rates[name] for rates in camera_rates])
    return figures


def measure_run(options: Mapping[str, Any], directory: Path, subsets: Mapping[str, Subset]) -> dict[str, float]:
    """Train with the `train` arguments `options`, and score `subsets`, unless `directory` has the results."""
    figures_path = directory / "figures.json"
    if not figures_path.exists():
        finished_runs = [run for run in find_runs(directory / "run") if run.is_finished]
        (run,) = finished_runs or train(records=directory.parent / "records", out=directory / "run", **options)
        model = load_model(run)
        scores = {
            name: build_frame_scores([subset], score_frames(model, Loader([subset])))
            for name, subset in subsets.items()
        }
        figures_path.write_text(json.dumps(compute_figures(run, scores)))
    return json.loads(figures_path.read_text())


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--variant", action="append", choices=VARIANTS)
    parser.add_argument("--backbone", default="mobilenet-short")
    parser.add_argument("--seed", action="append", type=int)
    parser.add_argument("--steps", type=int, default=75)
    parser.add_argument("--batch", type=int, default=16)
    arguments = parser.parse_args(argv)
    subsets = prepare_test_subsets(arguments.data.resolve(), arguments.out)
    budget = {"backbone": arguments.backbone, "steps": arguments.steps, "batch": arguments.batch}
    for variant in arguments.variant or VARIANTS:
        name = "-".join(map(str, [variant, *budget.values()]))
        figures_by_seed = [
            measure_run(VARIANTS[variant] | budget | {"seed": seed}, arguments.out / f"{name}-{seed}", subsets)
            for seed in arguments.seed or range(3)
        ]
        print(name)
        for figure in figures_by_seed[0]:
            values = 100 * np.array([figures[figure] for figures in figures_by_seed])
            print(f"  {figure:32} {values.mean():5.1f}; {values.min():.1f} to {values.max():.1f}", flush=True)


if __name__ == "__main__":
    main()
