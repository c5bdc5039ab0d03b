"""Ray-traced stereo pairs of a 3-D face, a print or a screen.

Lengths are in millimeters. A surface is a height map over the portrait's plane, positive towards the cameras.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from padtf.files.csv_tables import write_table
from padtf.parallel import ordered_map
from padtf.rig import Rig, write_rig
from padtf.simulate import SIMULATED_MARKER_FILE
from padtf.simulate.frames import add_attack_border, simulate_recapture
from padtf.simulate.portraits import Portrait

ATTACKS = ("flat_print", "bent_print", "screen")
SIZE = (640, 480)
_RIG_ROTATION = cv2.Rodrigues(np.array([0.004, 0.03, 0.003]))[0]
# Two 56-degree webcams, 6 cm apart and not quite parallel.
RIG = Rig.from_arrays(
    SIZE,
    M1=[[600, 0, 322], [0, 600, 237], [0, 0, 1]],
    D1=[-0.08, 0.02, 0, 0],
    M2=[[606, 0, 316], [0, 606, 243], [0, 0, 1]],
    D2=[-0.07, 0.02, 0, 0],
    R=_RIG_ROTATION,
    T=_RIG_ROTATION @ (-60, 0, 0),
)
_MAX_HEIGHT, _MIN_HEIGHT = 70.0, -130.0  # every surface lies between these heights
_HEIGHT_MAP_RADIUS = 256  # measured from the eyes, at 1 mm per pixel


class StereoPair(NamedTuple):
    left: np.ndarray
    right: np.ndarray


def render_pair(kind: str, portrait: Portrait, seed: int, rig: Rig = RIG) -> StereoPair:
    """Render `portrait` as `kind`: "live" or one of ATTACKS. `seed` selects shape, pose, light and rig error."""
    rng = np.random.default_rng(seed)
    image, (left_eye, right_eye) = portrait.rgb.astype(np.float32), portrait.landmarks[:2]
    center, eye_distance_px = (left_eye + right_eye) / 2, float(np.linalg.norm(right_eye - left_eye))
    eye_distance_mm = rng.uniform(56, 70) * (1 if kind == "live" else rng.uniform(0.8, 1.1))
    if kind == "live":
        height_map = _generate_face_heights((portrait.landmarks - center) / eye_distance_px, eye_distance_mm, rng)
    else:
        medium = "screen" if kind == "screen" else "print"
        image += rng.uniform(0.2, 1) * (simulate_recapture(image, medium, eye_distance_px, rng) - image)
        if rng.random() < 0.5:  # Otherwise the attack fills the view.
            image = add_attack_border(image, medium, center, eye_distance_px, rng)
        height_map = _generate_paper_heights(rng, bent=kind == "bent_print")
    distance = rng.uniform(400, 1000)
    pose = cv2.Rodrigues(np.radians(rng.uniform(-1, 1, 3) * ((25, 30, 8) if kind == "screen" else (15, 22, 8))))[0]
    position = np.append(rng.uniform(-0.1, 0.1, 2) * distance + np.array([30, -20]), distance)
    gain, defocus_sigma, noise_std = rng.uniform(0.6, 1.15), rng.uniform(0.3, 1.0), rng.uniform(1, 4)
    views = []
    for matrix_name, distortion, rotation, translation in (
        ("M1", rig.D1, np.eye(3), np.zeros(3)),
        ("M2", rig.D2, rig.get_matrix("R"), rig.T),
    ):
        # Simulate the residual error of a good calibration: about half a pixel.
        true_matrix = rig.get_matrix(matrix_name) * np.array([[1 + rng.normal(0, 0.001)] * 2 + [1]] * 2 + [[1, 1, 1]])
        rotation = cv2.Rodrigues(np.radians(rng.normal(0, 0.04, 3)))[0] @ rotation
        x, y = _trace_rays(
            height_map, true_matrix, np.array(distortion), rig.size, rotation @ pose, rotation @ position + translation
        )
        # A sensor pixel integrates over its footprint on the surface.
        footprint_sigma = max(0.3, 0.4 * distance / true_matrix[0, 0] * eye_distance_px / eye_distance_mm)
        source_coordinates = (
            (x * (eye_distance_px / eye_distance_mm) + center[0]).astype(np.float32),
            (y * (eye_distance_px / eye_distance_mm) + center[1]).astype(np.float32),
        )
        view = cv2.remap(
            cv2.GaussianBlur(image, (0, 0), footprint_sigma),
            *source_coordinates,
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REPLICATE,
        )
        view = cv2.GaussianBlur(view, (0, 0), defocus_sigma).clip(1, None) / 255
        view = view ** np.float32(rng.uniform(0.9, 1.1)) * (
            255 * gain * rng.uniform(0.8, 1.2) * rng.uniform(0.96, 1.04, 3)
        ).astype(np.float32)
        views.append((view + noise_std * rng.standard_normal(view.shape, np.float32)).clip(0, 255).astype(np.uint8))
    return StereoPair(*views)


def _generate_face_heights(landmarks: np.ndarray, eye_distance_mm: float, rng: np.random.Generator) -> np.ndarray:
    """Return the height map of a head, with a randomly sized nose, eye sockets, brows, lips and chin at `landmarks`."""
    y, x = (np.indices((2 * _HEIGHT_MAP_RADIUS, 2 * _HEIGHT_MAP_RADIUS), np.float32) - _HEIGHT_MAP_RADIUS) / np.float32(
        eye_distance_mm
    )

    def sample_gaussian_bump(
        center: np.ndarray, width: float, height: float, min_amplitude: float, max_amplitude: float
    ) -> np.ndarray:
        sigma = rng.uniform(0.85, 1.2) * np.array([width, height], np.float32)
        x_profile, y_profile = (
            np.exp(-0.5 * ((x[:1] - center[0]) / sigma[0]) ** 2),
            np.exp(-0.5 * ((y[:, :1] - center[1]) / sigma[1]) ** 2),
        )
        return rng.uniform(min_amplitude, max_amplitude) * x_profile * y_profile

    nose, mouth = landmarks[2], landmarks[3:].mean(0)
    radius = np.hypot(x / rng.uniform(1.15, 1.35), (y - 0.2) / rng.uniform(1.75, 2.0))
    depth = rng.uniform(60, 95)
    head = depth * (np.sqrt(np.maximum(0, 1 - radius ** rng.uniform(2, 2.8))) - 1) - 200 * np.maximum(0, radius - 1)
    head += sample_gaussian_bump(nose, 0.15, 0.15, 10, 20) + sample_gaussian_bump(nose / 2, 0.11, 0.25, 3, 9)
    head += sample_gaussian_bump(mouth, 0.3, 0.15, 2, 8) + sample_gaussian_bump(
        mouth + np.array([0, 0.5]), 0.3, 0.2, 2, 12
    )
    for eye in landmarks[:2]:
        head += sample_gaussian_bump(eye, 0.24, 0.15, -12, -5) + sample_gaussian_bump(eye - (0, 0.32), 0.3, 0.1, 1, 5)
    return head.clip(_MIN_HEIGHT + 1, _MAX_HEIGHT - 1).astype(np.float32)


def _generate_paper_heights(rng: np.random.Generator, *, bent: bool) -> np.ndarray:
    """Return the height map of paper: flat, or if `bent`, convex or concave about a near-vertical axis."""
    y, x = np.indices((2 * _HEIGHT_MAP_RADIUS, 2 * _HEIGHT_MAP_RADIUS), np.float32) - _HEIGHT_MAP_RADIUS
    angle = rng.normal(0, 0.2)
    radius = rng.uniform(70, 250) * rng.choice([1, 1, -1]) if bent else np.inf
    return (
        (-((x * np.cos(angle) + y * np.sin(angle)) ** 2) / (2 * radius))
        .clip(_MIN_HEIGHT + 1, _MAX_HEIGHT - 1)
        .astype(np.float32)
    )


def _trace_rays(
    height_map: np.ndarray,
    matrix: np.ndarray,
    distortion: np.ndarray,
    size: Sequence[int],
    rotation: np.ndarray,
    translation: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the surface (x, y) at which each pixel's ray first intersects `height_map`.

    `rotation @ (x, y, -height) + translation` maps surface points to the camera. Rays are traced at half
    resolution, by a linear search and then bisection, and the result is interpolated.
    """
    half_size = (size[0] // 2, size[1] // 2)
    y, x = np.indices(half_size[::-1], np.float32) * 2 + 0.5
    undistorted = cv2.undistortPoints(np.stack([x, y], -1).reshape(-1, 1, 2), matrix, distortion).reshape(
        *half_size[::-1], 2
    )
    rays = (undistorted @ rotation[:2] + rotation[2]).astype(np.float32)
    camera_center = (-rotation.T @ translation).astype(np.float32)
    slopes = [rays[..., axis] / np.maximum(rays[..., 2], 0.05) for axis in (0, 1)]

    def intersect_plane(height: np.ndarray | float) -> list[np.ndarray]:
        return [camera_center[axis] - (height + camera_center[2]) * slopes[axis] for axis in (0, 1)]

    def is_below_surface(height: np.ndarray | float) -> np.ndarray:
        u, v = intersect_plane(height)
        return (
            cv2.remap(
                height_map,
                u + _HEIGHT_MAP_RADIUS,
                v + _HEIGHT_MAP_RADIUS,
                cv2.INTER_LINEAR,
                borderMode=cv2.BORDER_REPLICATE,
            )
            >= height
        )

    step, hit_heights = 8.0, np.full(half_size[::-1], _MIN_HEIGHT, np.float32)
    for height in np.arange(_MIN_HEIGHT, _MAX_HEIGHT, step).tolist():
        hit_heights[is_below_surface(height)] = height
    for _ in range(8):
        step /= 2
        hit_heights += np.float32(step) * is_below_surface(hit_heights + step)
    x, y = (cv2.resize(values, (size[0], size[1])) for values in intersect_plane(hit_heights))
    return x, y


def write_stereo_dataset(
    root: Path, portraits_by_split: Mapping[str, Mapping[str, Sequence[Portrait]]], pair_counts: Mapping[str, int]
) -> None:
    """Write side-by-side frames, their manifest and rig.yml to `root`.

    `portraits_by_split` maps split, then subject, to portraits. Half of each split's `pair_counts` are bona fide.
    Seeds depend only on the split and the pair's index.
    """
    root.mkdir(parents=True)

    def write_pair(job: tuple[str, int]) -> tuple[str, ...]:
        split, index = job
        kind = ATTACKS[index // 2 % len(ATTACKS)] if index % 2 else "live"
        seed = 1_000_000 * ("train", "dev", "test").index(split) + index
        rng = np.random.default_rng([seed, 1])
        subject = str(rng.choice(list(portraits_by_split[split])))
        portrait = portraits_by_split[split][subject][int(rng.integers(len(portraits_by_split[split][subject])))]
        name = f"{split}-{index:05d}.jpg"
        (root / name).write_bytes(
            cv2.imencode(".jpg", np.hstack(render_pair(kind, portrait, seed))[..., ::-1])[1].tobytes()
        )
        return name, *(("bona_fide", "") if kind == "live" else ("attack", kind)), split, subject

    with (root / "manifest.csv").open("w", newline="", encoding="utf-8") as file:
        rows = ordered_map(
            write_pair, ((split, index) for split, count in pair_counts.items() for index in range(count))
        )
        write_table(file, ("path", "label", "species", "split", "subject"), rows)
    write_rig(root / "rig.yml", RIG)
    (root / SIMULATED_MARKER_FILE).write_text("These stereo pairs are simulated.\n")
