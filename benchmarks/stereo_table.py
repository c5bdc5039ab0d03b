"""Paper 2's table 3 on simulated stereo pairs.

Usage: stereo_table.py NUAA_ROOT DLIB_MODEL OUT [--split dev|test] [--pairs N]

NUAA's bona fide frames supply the faces' colours, with other people in each split. Shapes come from the simulator.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from padtf.datasets import scan_dataset
from padtf.evaluation.roc import compute_roc
from padtf.evaluation.score_files import read_scores
from padtf.face.cache import load_aligner_tflite
from padtf.geometry import Geometry
from padtf.jobs.evaluate import evaluate
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.media.image import read_image
from padtf.runtime.interpreter import FrameInterpreter
from padtf.simulate.portraits import Portrait
from padtf.simulate.stereo import ATTACKS, write_stereo_dataset

SUBJECTS = {"train": range(1, 8), "dev": range(8, 11), "test": range(11, 16)}
PORTRAITS_PER_SUBJECT = 12


def load_portraits_by_split(nuaa: Path) -> dict[str, dict[str, list[Portrait]]]:
    root, samples = scan_dataset("nuaa", nuaa)
    files, aligner = defaultdict(list), FrameInterpreter(load_aligner_tflite(Geometry()))
    for sample in samples:
        if not sample.species:
            files[int(sample.subject)].append(root / sample.path)

    def load_subject_portraits(subject: int) -> list[Portrait]:
        frames = [
            read_image(files[subject][i])
            for i in np.linspace(0, len(files[subject]) - 1, PORTRAITS_PER_SUBJECT, dtype=int)
        ]
        return [Portrait(rgb, detection["landmarks"]) for rgb in frames if (detection := aligner(rgb))["faces"] == 1]

    return {
        split: {str(index): load_subject_portraits(index) for index in subject_ids}
        for split, subject_ids in SUBJECTS.items()
    }


def main(nuaa: Path, dlib_model: str, directory: Path, split: str, pair_count: int) -> None:
    if not (directory / "data").exists():
        pair_counts = {"train": pair_count, "dev": pair_count // 2, "test": pair_count}
        write_stereo_dataset(directory / "data", load_portraits_by_split(nuaa), pair_counts)
    prepare("folder", directory / "data", name="pairs", records=directory, rig=directory / "data" / "rig.yml")
    methods: dict[str, dict[str, Any]] = {
        "raw-depth": {"recipe": "tfbd", "depth": "raw", "landmarks": dlib_model},
        "tfbd-paper": {"recipe": "tfbd", "depth": "paper", "landmarks": dlib_model},
        "spmt-paper": {"recipe": "spmt", "texture": "paper"},
        "fusion-paper": {"recipe": "stereo", "texture": "paper", "depth": "paper", "landmarks": dlib_model},
        "spmt-ours": {"recipe": "spmt"},
        "tfbd-ours": {"recipe": "tfbd"},
        "fusion-ours": {"recipe": "stereo"},
    }
    print(f"SIMULATED, {split}, in percent: accuracy at dev's threshold, AUC, EER, EER for {', '.join(ATTACKS)}, FTA")
    for name, options in methods.items():
        run = directory / name
        (result,) = train("pairs", records=directory, out=run, **options)
        if split == "test":
            evaluate("pairs", records=directory, model=run, out=run / "test")
        scores = read_scores(run / "test" / "scores-test.csv") if split == "test" else result.dev
        attacks, bona_fide = scores.split_by_class()
        is_correct = (scores.score >= result.result["thresholds"]["frame"]) != scores.is_attack
        species_eers = [compute_roc(scores.split_by_species()[kind], bona_fide).compute_eer()[1] for kind in ATTACKS]
        curve = compute_roc(attacks, bona_fide)
        row = [
            is_correct[scores.is_acquired].mean(),
            curve.compute_auc(),
            curve.compute_eer()[1],
            *species_eers,
            1 - scores.is_acquired.mean(),
        ]
        print(f"{name:<14}" + "".join(f"{100 * value:8.1f}" for value in row), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nuaa", type=Path)
    parser.add_argument("dlib_model")
    parser.add_argument("directory", type=Path, help="for the pairs, records and runs; existing ones are reused")
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument(
        "--pairs", dest="pair_count", type=int, default=600, help="in train and in test; dev has half as many"
    )
    main(**vars(parser.parse_args()))
