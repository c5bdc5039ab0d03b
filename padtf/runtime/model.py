"""Loads an exported model, and predicts on images and videos."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from padtf.errors import ArtifactError, ConfigurationError, MediaError
from padtf.files.paths import AnyPath
from padtf.files.versioned_json import convert_json
from padtf.geometry import Geometry
from padtf.media.continuity import THUMBNAIL_SIZE, find_defect
from padtf.media.discovery import validate_image_size
from padtf.media.image import convert_image_to_array, read_reduced_image
from padtf.media.sampling import Sampling, derive_sampling_key, sample_by_time
from padtf.media.sources import MediaSource, ProbedSource, SourceLike, probe_source, resolve_source
from padtf.media.stereo_pairs import build_frame_count_error, read_stereo_frames, split_stereo_pair
from padtf.runtime.aggregation import DEFAULT_CLIP_FRAMES, Stream, aggregate_video_results
from padtf.runtime.challenge import Challenge, generate_challenge
from padtf.runtime.checksum import has_valid_checksum
from padtf.runtime.interpreter import DETECTION_ONLY_FLAG, FrameInterpreter
from padtf.runtime.metadata import EXPORT_FORMAT, Metadata
from padtf.runtime.results import REASONS, VERDICTS, Box, Result, classify_score
from padtf.runtime.session import Session
from padtf.runtime.session_machine import DEFAULT_TIMEOUT_SECONDS, SessionMachine

if TYPE_CHECKING:
    from padtf.media.video import Video

MODEL_FILE, METADATA_FILE = "model.tflite", "model.json"
CUE_PREFIX = "cue_"  # of each output tensor that is the score of one branch
_ROTATIONS = (0, 90, 180, 270)
_ARRAY_NAME = "the array"

_DecodedImage = np.ndarray | Image.Image
ImageLike = _DecodedImage | SourceLike


class ExportedModel:
    """A loaded export, as `padtf.load` returns it. It is thread-safe.

    Args:
        path: An export directory, or its model.tflite.
        threads: The number of LiteRT threads per inference.
        threshold: Overrides both the frame threshold and the video threshold, also in `info`.
        any_size: Lifts the size limit of a static export. This runtime can resize the input tensor, and nothing else
            in the model depends on its size.

    Attributes:
        info: The metadata in the model file: thresholds, versions and provenance.
        size: The size of the model file in bytes.
        frame: The (width, height) of a static export, or None. A frame with more pixels is rejected, because it would
            not fit the input tensor on the target runtime.

    Raises:
        ConfigurationError: `threads` or `threshold` is out of range.
        ArtifactError: `path` is not an export, or is corrupt.
    """

    frame: tuple[int, int] | None = None

    def __init__(
        self, path: AnyPath, threads: int = 1, threshold: float | None = None, *, any_size: bool = False
    ) -> None:
        validate_threshold(threshold)
        if threads < 1:
            raise ConfigurationError(f"threads must be at least 1, not {threads}")
        model_path = _find_model_file(path)
        content = model_path.read_bytes()
        corrupt_error = ArtifactError(f"{model_path} is corrupt, or is not a padtf {MODEL_FILE}")
        if not has_valid_checksum(content):
            raise corrupt_error
        self._interpreter, self.size = FrameInterpreter(content, threads), len(content)
        blank_frame = np.zeros((1, 1, 3), np.uint8)
        try:
            metadata_json = self._interpreter(blank_frame, left=blank_frame)["metadata"].tobytes()
        except (ValueError, RuntimeError, KeyError):
            raise corrupt_error from None
        self.info = convert_json(EXPORT_FORMAT.parse(metadata_json, model_path), Metadata, model_path)
        self.geometry = convert_json(self.info["geometry"], Geometry, model_path)
        self.clip_frames = self.info.get("clip_frames", DEFAULT_CLIP_FRAMES)
        if (static_size := self.info.get("frame")) and not any_size:
            self.frame = static_size[0], static_size[1]
        self._threshold_override = None if threshold is None else float(threshold)
        if self._threshold_override is not None:
            self.info["thresholds"] = {"frame": self._threshold_override, "video": self._threshold_override}

    def predict(self, source: ImageLike, *, left: ImageLike | None = None, rotation: int = 0) -> Result:
        """Classify an image or a video.

        Args:
            source: A path, bytes, a binary file, a data URL, a PIL image, or a uint8 RGB, RGBA or grayscale array.
                For a stereo model, the right camera's input, or a side-by-side frame if `left` is None.
            left: For a stereo model, the left camera's input.
            rotation: The clockwise rotation in degrees that makes `source` upright: 0, 90, 180 or 270. It is applied
                after the orientation tags of a file or a PIL image.

        Returns:
            One result, also for a video.

        Raises:
            ConfigurationError: `rotation` or `left` is invalid for this model.
            MediaError: The input cannot be decoded, exceeds a limit, or does not match the stereo rig.
        """
        self._validate_arguments(source, left, rotation)
        if isinstance(source, _DecodedImage):
            name, rgb = _ARRAY_NAME, _convert_to_array(source)
            left_rgb = _convert_to_array(left) if isinstance(left, _DecodedImage) else None
            if rig := self.geometry.rig:
                rgb, left_rgb = split_stereo_pair(name, rgb, left_rgb, rig)
            result = self.predict_frame(rgb, left_rgb, rotation)
        else:
            assert not isinstance(left, _DecodedImage)
            probed = probe_source(resolve_source(source))
            name, left_source = probed.name, None if left is None else resolve_source(left)
            if probed.is_video:
                result, _ = self.predict_video(probed, left_source, rotation)
            else:
                result = self.predict_sampled_frames(probed, left_source, rotation)[0]
        if result.reason == "rig_mismatch":
            raise MediaError(
                f"{name}: the pair does not fit the rig (swapped cameras, another rig, or unsynchronized frames)"
            )
        return result

    def stream(self) -> Stream:
        """Create a `Stream` for a live camera.

        Returns:
            A stream with this model's video threshold. Pass the `predict` result of each frame to its `update`.
        """
        return Stream(self.info["thresholds"]["video"], self.clip_frames)

    def start_session(
        self, *, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS, challenge: Challenge | None = None
    ) -> Session:
        """Start a head-turn liveness session.

        Args:
            timeout_seconds: The session expires this long after its first frame.
            challenge: For tests only. The default is unpredictable, which is what stops recordings.

        Returns:
            A session with this model's thresholds. Pass each camera frame to its `update`.

        Raises:
            ConfigurationError: The model is for a stereo rig, or `timeout_seconds` is not positive and finite.
        """
        if self.geometry.rig:
            raise ConfigurationError("a session requires a model for one camera, and this model is for a stereo rig")
        thresholds = self.info["thresholds"]
        machine = SessionMachine(
            challenge or generate_challenge(), thresholds["frame"], thresholds["video"], timeout_seconds
        )
        return Session(machine, self.detect_face, self.predict)

    def detect_face(self, rgb: np.ndarray) -> Result:
        """Run only the detector and the quality checks. A usable face has the verdict `attack` and the score 0.

        An export from 0.4.0 or earlier also runs its network, and returns the same result as `predict`.
        """
        if not isinstance(rgb, np.ndarray):
            raise MediaError(f"expected a uint8 array, not {type(rgb).__name__}")
        return self.predict_frame(_convert_to_array(rgb), None, DETECTION_ONLY_FLAG)

    def predict_video(
        self, source: MediaSource, left: MediaSource | None = None, rotation: int = 0
    ) -> tuple[Result, dict[int, Result]]:
        """Return the video's result, and the results of the sampled frames by index.

        Whether the video is a failure to acquire does not depend on the threshold.
        """
        videos, threshold = _open_videos(source, left), self.info["thresholds"]["video"]
        for video in videos:
            video.prefetch_thumbnails(THUMBNAIL_SIZE)
        frame_results = self._sample_video(videos, rotation)
        video_result = aggregate_video_results(list(frame_results.values()), threshold)
        if video_result.score is None:
            return video_result, frame_results
        for video in videos:
            if defect := find_defect(video.read_thumbnails(THUMBNAIL_SIZE), video.durations):
                reason, frame_index = defect
                failure = Result("low_quality", None, threshold, reason=reason)
                return _add_position(failure, video, min(frame_index, video.frame_count - 1)), frame_results
        return video_result, frame_results

    def predict_sampled_frames(
        self, source: MediaSource, left: MediaSource | None = None, rotation: int = 0
    ) -> dict[int, Result]:
        """Return, by frame index, the results that `predict` aggregates for `source`. An image is frame 0."""
        probed = probe_source(source)
        if probed.is_video:
            return self._sample_video(_open_videos(probed, left), rotation)
        if self.geometry.min_decoded_size and not (self.geometry.rig or self.frame):
            return {0: self._predict_reduced_image(probed, rotation)}
        return self._predict_frames(probed, left, [0], rotation)

    def predict_frame(self, rgb: np.ndarray, left: np.ndarray | None = None, rotation: int = 0) -> Result:
        """Run the model on one frame that `padtf.media` has decoded and validated."""
        self._validate_frame_size("the frame", rgb)
        outputs = self._interpreter(rgb, rotation, left if self.geometry.rig else None)
        verdict, reason_index = VERDICTS[int(outputs["verdict"])], int(outputs["reason"])
        is_scored, has_face = verdict in ("attack", "bona_fide"), verdict != "no_face"
        score = float(outputs["score"]) if is_scored else None
        threshold = self._threshold_override or float(outputs["threshold"])
        boxes = outputs["boxes"].tolist() if verdict == "multiple_faces" and "boxes" in outputs else ()
        return Result(
            verdict=classify_score(score, threshold) if score is not None and self._threshold_override else verdict,
            score=score,
            threshold=threshold,
            box=tuple(outputs["box"].tolist()) if has_face else None,
            reason=REASONS[reason_index] if reason_index < len(REASONS) else "unknown",
            map=outputs.get("map") if is_scored else None,
            landmarks=outputs["landmarks"] if has_face else None,
            cues=_extract_cues(outputs) if is_scored else {},
            map_box=tuple(outputs["map_box"].tolist()) if is_scored and "map_box" in outputs else None,
            boxes=tuple(map(tuple, boxes)),
        )

    def _predict_reduced_image(self, source: ProbedSource, rotation: int) -> Result:
        """Decode `source` as `Geometry.min_decoded_size` allows, and return a result in full-scale coordinates."""
        rgb, size = read_reduced_image(source, self.geometry.min_decoded_size)
        scales = np.divide(size, rgb.shape[1::-1])
        return _scale_coordinates(self.predict_frame(rgb, None, rotation), scales[::-1] if rotation % 180 else scales)

    def _sample_video(self, videos: Sequence[Video], rotation: int) -> dict[int, Result]:
        """Predict on `clip_frames` frames at content-keyed times. `videos` is [video] or [right, left]."""
        video, left_video = videos[0], videos[1] if len(videos) > 1 else None
        key = derive_sampling_key([each_video.source for each_video in videos])
        sampled_indices = sample_by_time(video.durations, self.clip_frames, key)
        results = self._predict_frames(video, left_video, sampled_indices, rotation)
        # A sample can fall between the pulses of an illuminator, so a usable adjacent frame replaces an unlit one.
        unlit_by_adjacent_index = {
            index - 1 if index else 1: index
            for index, result in results.items()
            if result.verdict == "no_face" or result.reason == "too_dark"
        }
        adjacent_indices = sorted(
            index for index in unlit_by_adjacent_index if index not in results and index < video.frame_count
        )
        if adjacent_indices:
            for index, result in self._predict_frames(video, left_video, adjacent_indices, rotation).items():
                if result.score is not None:
                    del results[unlit_by_adjacent_index[index]]
                    results[index] = result
        return {index: _add_position(results[index], video, index) for index in sorted(results)}

    def _predict_frames(
        self, source: ProbedSource | Video, left: MediaSource | Video | None, indices: list[int], rotation: int
    ) -> dict[int, Result]:
        """Decode the frames at `indices`, and return their results by index."""
        results, sampling = {}, _FixedSampling(indices=tuple(indices))
        for index, rgb, left_rgb, _ in read_stereo_frames(source, left, sampling, self.geometry.rig):
            self._validate_frame_size(source.name, rgb)
            results[index] = self.predict_frame(rgb, left_rgb, rotation)
        return results

    def _validate_arguments(self, source: ImageLike, left: ImageLike | None, rotation: int) -> None:
        is_stereo = self.geometry.rig is not None
        if rotation not in ((0,) if is_stereo else _ROTATIONS):
            expected = "0 for a stereo model" if is_stereo else "0, 90, 180 or 270"
            raise ConfigurationError(f"the rotation must be {expected}, not {rotation!r}")
        if left is None:
            return
        if not is_stereo:
            raise ConfigurationError("`left` requires a stereo model, and this model is for one camera")
        if isinstance(left, _DecodedImage) != isinstance(source, _DecodedImage):
            raise ConfigurationError("`left` and `source` must both be arrays or both be files")

    def _validate_frame_size(self, name: str, rgb: np.ndarray) -> None:
        height, width = rgb.shape[:2]
        if self.frame and width * height > self.frame[0] * self.frame[1]:
            raise MediaError(
                f"{name}: {width}x{height} does not fit this export, which is for {self.frame[0]}x{self.frame[1]}: "
                "scale it down, or export without --frame"
            )


@dataclass(frozen=True)
class _FixedSampling(Sampling):
    """Selects exactly `indices`."""

    indices: tuple[int, ...] = ()

    def select_indices(self, frame_count: int, duration_seconds: float) -> list[int]:
        return list(self.indices)


def validate_threshold(threshold: float | None) -> None:
    """Raise `ConfigurationError` unless `threshold` is None or in (0, 1]. A threshold of 0 would accept any face."""
    if threshold is not None and (isinstance(threshold, bool | str) or not 0 < threshold <= 1):
        raise ConfigurationError(f"the threshold must be a number above 0 and at most 1, not {threshold!r}")


def _find_model_file(path: AnyPath) -> AnyPath:
    """Return the model file for `path`, which is an export directory or the file itself."""
    model_path = path / MODEL_FILE if path.is_dir() else path
    if model_path.is_file():
        return model_path
    if (path / "run.json").exists():
        raise ArtifactError(f"{path} is a run, not an export: run `padtf export {path}` first")
    raise ArtifactError(f"there is no export at {path}")


def _extract_cues(outputs: dict[str, np.ndarray]) -> dict[str, float]:
    """Return the scalar cue outputs by name. NaN and infinity become 0, because JSON has neither."""
    names = sorted(name for name in outputs if name.startswith(CUE_PREFIX) and outputs[name].size == 1)
    scores = {name.removeprefix(CUE_PREFIX): outputs[name].item() for name in names}
    return {name: score if math.isfinite(score) else 0.0 for name, score in scores.items()}


def _open_videos(source: MediaSource, left: MediaSource | None) -> list[Video]:
    """Return [video], or [right, left] after checking that their frame counts are equal."""
    from padtf.media.video import Video

    video = Video(source)
    if left is None:
        return [video]
    left_video = Video(left)
    if left_video.frame_count != video.frame_count:
        raise build_frame_count_error(left_video.name, video.name)
    return [video, left_video]


def _scale_coordinates(result: Result, scales: np.ndarray) -> Result:
    """Multiply the coordinates of `result` by the (x, y) `scales`."""

    def scale_box(box: Box) -> Box:
        x1, y1, x2, y2 = (np.tile(scales, 2) * box).tolist()
        return x1, y1, x2, y2

    if result.box is None or result.landmarks is None or (scales == 1).all():
        return result
    return replace(
        result,
        box=scale_box(result.box),
        boxes=tuple(map(scale_box, result.boxes)),
        map_box=result.map_box and scale_box(result.map_box),
        landmarks=((result.landmarks + 0.5) * scales - 0.5).astype(np.float32),  # pixel centers are on integers
    )


def _add_position(result: Result, video: Video, index: int) -> Result:
    return replace(result, frame=index, frame_time=round(float(video.start_times[index]), 6))


def _convert_to_array(image: _DecodedImage) -> np.ndarray:
    """Validate `image`, and return it as uint8 [height, width, 3 or 4]."""
    if isinstance(image, Image.Image):
        image = convert_image_to_array(image, "the image")
    if image.dtype != np.uint8:
        raise MediaError(f"expected a uint8 array with values from 0 to 255, not {image.dtype}")
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or not image.size:
        raise MediaError(f"expected an array of shape [height, width, 3 or 4], not {list(image.shape)}")
    validate_image_size(_ARRAY_NAME, image.shape[1], image.shape[0])
    return np.repeat(image, 3, axis=2) if image.shape[2] == 1 else image
