"""Measures any export on the development sets, and under perturbations of their frames. Rates are percentages.

DATA holds the sets of docs/results.md as class directories: camera_*, phone_replay, selfies, paper_masks,
head_turns, mixed_attacks and videos. A missing set is skipped. A failure to acquire counts as a rejection, and
frames with several faces are excluded. Every camera has the same weight in a mean.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import tempfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from baseline_process import THRESHOLD, start_baseline
from development_sets import Frame, list_clips, list_frames, list_nuaa_frames, read_frame
from perturbations import NEVER_TRAINED, PERTURBATIONS
from PIL import Image
from skimage.color import rgb2lab

import padtf
from padtf.evaluation.metrics import compute_error_rates
from padtf.evaluation.roc import compute_roc
from padtf.evaluation.scores import Scores
from padtf.runtime.model import ExportedModel

SKIN_TONES = {"light": (28, 90), "medium": (-10, 28), "dark": (-90, -10)}  # ranges of the individual typology angle


class Prediction(NamedTuple):
    verdict: str
    score: float  # -1 for a failure to acquire
    box: list[float] | None
    baseline_score: float  # -1 without a face, or without a baseline


class Predictor:
    """Predicts frames with the model and the baseline. Predictions are appended to `cache_path`, to resume from."""

    def __init__(
        self, model: ExportedModel, score_baseline: Callable[[Path], tuple[float, float]] | None, cache_path: Path
    ) -> None:
        self.model, self.score_baseline, self._cache_path = model, score_baseline, cache_path
        lines = cache_path.read_text().splitlines() if cache_path.exists() else []
        self._cache = {key: Prediction(*values) for key, values in map(json.loads, lines)}

    def predict_frame(self, frame: Frame, perturbation: str = "") -> Prediction:
        key = f"{frame.path.as_posix()} {frame.position} {perturbation}"
        if key not in self._cache:
            rgb = read_frame(frame)
            if perturbation:
                rng = np.random.default_rng(zlib.crc32(f"{frame.path.name} {perturbation}".encode()))
                rgb = PERTURBATIONS[perturbation](rgb, np.array(self.predict_frame(frame).box), rng)
            result = self.model.predict(rgb)
            score, box = -1 if result.score is None else result.score, list(result.box) if result.box else None
            self._cache[key] = Prediction(result.verdict, score, box, self._compute_baseline_score(rgb))
            with self._cache_path.open("a") as cache:
                print(json.dumps([key, self._cache[key]]), file=cache)
        return self._cache[key]

    def predict_frames(self, frames: Iterable[Frame], perturbation: str = "") -> list[Prediction]:
        predictions = (self.predict_frame(frame, perturbation) for frame in frames)
        return [prediction for prediction in predictions if prediction.verdict != "multiple_faces"]

    def _compute_baseline_score(self, rgb: np.ndarray) -> float:
        if self.score_baseline is None:
            return -1
        with tempfile.NamedTemporaryFile(suffix=".bmp") as file:
            Image.fromarray(rgb).save(file.name)
            return float(np.nan_to_num(self.score_baseline(Path(file.name))[1], nan=-1))


def compute_rate_columns(
    attack_scores: Sequence[float], bona_fide_scores: Sequence[float], threshold: float
) -> list[float]:
    """Return EER, APCER and BPCER. A rate that needs an absent class is NaN."""
    species = ["attack"] * len(attack_scores) + [""] * len(bona_fide_scores)
    scores = Scores.from_columns([*attack_scores, *bona_fide_scores], species)
    rates = compute_error_rates(scores, threshold)
    eer = compute_roc(*scores.split_by_class()).compute_eer()[1] if scores.has_both_classes else None
    return [np.nan if rate is None else rate for rate in (eer, rates["apcer"], rates["bpcer"])]


def compute_mean(values: Sequence[float] | np.ndarray) -> float:
    return float(np.mean(values)) if len(values) else np.nan


def compute_row(predictor: Predictor, frames: Sequence[Frame], perturbation: str = "") -> list[float]:
    """Return EER, APCER, BPCER and the bona fide failure-to-acquire rate, then the baseline's first three."""
    attacks, bona_fide = (
        predictor.predict_frames((frame for frame in frames if frame.is_attack == is_attack), perturbation)
        for is_attack in (True, False)
    )
    threshold = predictor.model.info["thresholds"]["frame"]
    row = compute_rate_columns([p.score for p in attacks], [p.score for p in bona_fide], threshold)
    row.append(compute_mean([p.score < 0 for p in bona_fide]))
    if predictor.score_baseline:
        row += compute_rate_columns(
            [p.baseline_score for p in attacks], [p.baseline_score for p in bona_fide], THRESHOLD
        )
    return row


def print_row(title: str, rates: Iterable[float]) -> None:
    cells = ("-" if np.isnan(rate) else f"{100 * rate:.1f}" for rate in rates)
    print(f"{title:<46}" + "".join(f"{cell:>7}" for cell in cells), flush=True)


def print_halves(predictor: Predictor, title: str, sets: Sequence[Sequence[Frame]], perturbation: str = "") -> None:
    """Print the mean over `sets`: for all of their frames, and for the tuning and the held-out half."""
    for suffix, halves in {"": (False, True), ", tuning": (False,), ", held out": (True,)}.items():
        subsets = ([frame for frame in frames if frame.is_held_out in halves] for frames in sets)
        if rows := [compute_row(predictor, subset, perturbation) for subset in subsets if subset]:
            print_row(title + suffix, np.ma.masked_invalid(rows).mean(0).filled(np.nan))


def select_evenly(frames: Sequence[Frame], max_count: int) -> list[Frame]:
    """Return at most `max_count` evenly spaced frames of each class."""
    selected = []
    for is_attack in (True, False):
        candidates = [frame for frame in frames if frame.is_attack == is_attack]
        count = min(max_count, len(candidates))
        selected += [candidates[(2 * index + 1) * len(candidates) // (2 * count)] for index in range(count)]
    return selected


def estimate_typology_angle(frame: Frame, box: Sequence[float]) -> float:
    """Return the individual typology angle of the cheeks and the nose, in degrees. It depends on the lighting."""
    x1, y1, x2, y2 = (np.tile(box[:2], 2) + np.tile(np.subtract(box[2:], box[:2]), 2) * (0.2, 0.45, 0.8, 0.62)).astype(
        int
    )
    lightness, _, yellowness = np.median(rgb2lab(read_frame(frame)[y1:y2, x1:x2]), (0, 1))
    return float(np.degrees(np.arctan2(lightness - 50, abs(yellowness))))


def print_skin_tones(predictor: Predictor, selfies: Sequence[Frame]) -> None:
    angles = {
        frame: estimate_typology_angle(frame, box) for frame in selfies if (box := predictor.predict_frame(frame).box)
    }
    for name, (low, high) in SKIN_TONES.items():
        if frames := [frame for frame, angle in angles.items() if low <= angle < high]:
            print_row(f"selfies, {name} skin (model-labelled, n={len(frames)})", compute_row(predictor, frames))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--model", help="an export or a pretrained model's name; by default the ready model")
    parser.add_argument("--nuaa", type=Path, help="NUAA's root; its test split is scored")
    parser.add_argument("--frames", type=int, default=400, help="maximum frames per class of a camera or of NUAA")
    parser.add_argument("--perturbed", type=int, default=20, help="frames per class, camera and perturbation")
    parser.add_argument("--no-clips", action="store_true", help="skip the verdicts on whole clips")
    parser.add_argument("--peer", help="a baseline's command; see baseline_process.py")
    parser.add_argument("--cache", type=Path, help="a file of predictions to resume from, for one model and peer")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        score_baseline = stack.enter_context(start_baseline(arguments.peer)) if arguments.peer else None
        cache_path = arguments.cache or Path(stack.enter_context(tempfile.TemporaryDirectory()), "predictions.jsonl")
        predictor = Predictor(padtf.load(arguments.model), score_baseline, cache_path)
        print("Columns: EER, APCER, BPCER, refused bona fide" + "; the peer's EER, APCER, BPCER" * bool(score_baseline))
        for name in ("phone_replay", "selfies", "paper_masks", "mixed_attacks"):
            print_halves(predictor, name, [list_frames(arguments.data / name)])
        replays = list_frames(arguments.data / "phone_replay")
        for species in sorted({frame.path.parent for frame in replays if frame.is_attack}):
            print_row(
                f"phone_replay, {species.name}",
                compute_row(predictor, [f for f in replays if f.path.parent == species]),
            )
        print_skin_tones(predictor, list_frames(arguments.data / "selfies"))
        cameras = {
            directory.name: select_evenly(list_frames(directory), arguments.frames)
            for directory in sorted(arguments.data.glob("camera_*"))
        }
        for name, frames in cameras.items():
            print_row(name, compute_row(predictor, frames))
        print_halves(predictor, "cameras", list(cameras.values()))
        if arguments.nuaa:
            print_row(
                "NUAA test", compute_row(predictor, select_evenly(list_nuaa_frames(arguments.nuaa), arguments.frames))
            )
        single_faces = [
            [frame for frame in frames if predictor.predict_frame(frame).box] for frames in cameras.values()
        ]
        for name in PERTURBATIONS if arguments.perturbed else ():
            sets = [select_evenly(frames, arguments.perturbed) for frames in single_faces]
            print_halves(predictor, name + " (never trained on)" * (name in NEVER_TRAINED), sets, name)
        for path, is_attack in [] if arguments.no_clips else list_clips(arguments.data):
            verdict = predictor.model.predict(path).verdict
            print(f"{path.relative_to(arguments.data)}: {'attack' if is_attack else 'bona fide'} -> {verdict}")


if __name__ == "__main__":
    main()
