"""Pass rates of simulated liveness sessions, on frames of real head-turn clips. No person takes part.

HEAD_TURNS has videos of people who turn their head to both sides under bona_fide/, and replays of such videos under
attack/. Every attack gets a perfect passive score, so its row measures the challenge alone.
"""

from __future__ import annotations

import argparse
import bisect
import functools
import itertools
import math
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from liveness_clips import WARP_YAWS, WARPS, Clip, ClipLoader

import padtf
from padtf.media.video import Video
from padtf.runtime.challenge import LONG_HOLD_SECONDS, Pose, generate_challenge
from padtf.runtime.model import ExportedModel
from padtf.runtime.observation import Observation
from padtf.runtime.session_machine import POSITIONING_SECONDS, SessionMachine, SessionState

FRAME_RATES = (5, 10, 15, 30)
LATENCY_SECONDS = 0.1  # From a frame's capture until its instruction is displayed.
WRONG_DIRECTION_PROBABILITY = 0.03  # For each turn from the center.
POSE_PARALLAXES: dict[Pose, float] = {"center": 0.0, "turn_left": 0.35, "turn_right": -0.35}
WAVEFORMS = {"Sweep": (1, -1), "Sweep that pauses at the center": (1, 0, -1, 0), "Nod to one side": (1, 0)}

# Returns the clip and the frame index that the camera shows at a timestamp, given the displayed instruction.
type FrameSource = Callable[[float, Pose], tuple[Clip, int]]


@dataclass(frozen=True)
class UserProfile:
    median_reaction_seconds: float = 0.45  # Log-normal, with a sigma of 0.3.
    move_seconds: tuple[float, float] = (0.4, 0.9)  # Between the center and a side; 1.5 times that from side to side.
    turn_fraction: tuple[float, float] = (0.8, 1.0)  # Of the largest parallax that the person shows to that side.
    max_parallax: float = math.inf


TYPICAL_USER = UserProfile()
OTHER_USERS = {"Slow user": UserProfile(0.7, (0.7, 1.3)), "User who turns little": UserProfile(max_parallax=0.28)}


class HeadPath:
    """The part of a clip from its extreme right turn to its extreme left turn, indexed by parallax."""

    def __init__(self, clip: Clip) -> None:
        self.clip = clip
        tracked = np.flatnonzero(np.isfinite(clip.parallaxes))
        smoothed = np.median(
            np.lib.stride_tricks.sliding_window_view(np.pad(clip.parallaxes[tracked], 1, "edge"), 3), 1
        )
        start, stop = int(smoothed.argmin()), int(smoothed.argmax())
        positions = np.linspace(start, stop, abs(stop - start) + 1).round().astype(int)
        self._frame_indices = tracked[positions].tolist()
        self._parallaxes = np.maximum.accumulate(smoothed[positions]).tolist()
        self.extremes = {"turn_right": self._parallaxes[0], "turn_left": self._parallaxes[-1]}
        self.frontal_parallax = float(np.median(clip.parallaxes[tracked[:10]]))

    def find_frame(self, parallax: float, rng: random.Random) -> int:
        """Return a frame with about this parallax. A random neighbor adds real jitter, and real detector failures."""
        position = min(bisect.bisect_left(self._parallaxes, parallax), len(self._parallaxes) - 1)
        return min(max(self._frame_indices[position] + rng.randint(-1, 1), 0), len(self.clip.observations) - 1)


class SimulatedUser:
    """Follows the instructions with human delays, and sometimes starts a turn in the wrong direction."""

    def __init__(self, path: HeadPath, rng: random.Random, profile: UserProfile = TYPICAL_USER) -> None:
        self.path, self._rng, self._profile = path, rng, profile
        self._instruction: Pose = "center"
        self._moves = [(0.0, 1.0, path.frontal_parallax, path.frontal_parallax)]  # Start, duration, source, target.

    def __call__(self, timestamp: float, instruction: Pose) -> tuple[Clip, int]:
        if instruction != self._instruction:
            start = timestamp + LATENCY_SECONDS + self._sample_reaction_seconds()
            is_crossing = "center" not in (instruction, self._instruction)
            if self._instruction == "center" and self._rng.random() < WRONG_DIRECTION_PROBABILITY:
                start = self._add_move(start, "turn_left" if instruction == "turn_right" else "turn_right", False)
                start, is_crossing = start + self._sample_reaction_seconds(), True
            self._add_move(start, instruction, is_crossing)
            self._instruction = instruction
        return self.path.clip, self.path.find_frame(self._get_parallax(timestamp), self._rng)

    def _sample_reaction_seconds(self) -> float:
        return self._profile.median_reaction_seconds * self._rng.lognormvariate(0, 0.3)

    def _add_move(self, start: float, pose: Pose, is_crossing: bool) -> float:
        """Return the timestamp at which the move ends."""
        if pose == "center":
            target = self.path.frontal_parallax + self._rng.gauss(0, 0.03)
        else:
            offset = self.path.extremes[pose] - self.path.frontal_parallax
            amplitude = min(abs(offset) * self._rng.uniform(*self._profile.turn_fraction), self._profile.max_parallax)
            target = self.path.frontal_parallax + math.copysign(amplitude, offset)
        duration = self._rng.uniform(*self._profile.move_seconds) * (1.5 if is_crossing else 1.0)
        self._moves.append((start, duration, self._get_parallax(start), target))
        return start + duration

    def _get_parallax(self, timestamp: float) -> float:
        start, duration, source, target = next(move for move in reversed(self._moves) if move[0] <= timestamp)
        fraction = (1 - math.cos(math.pi * min(1.0, (timestamp - start) / duration))) / 2
        # The parallax is about half the tangent of the yaw, and it is the yaw that changes smoothly.
        return math.tan((1 - fraction) * math.atan(2 * source) + fraction * math.atan(2 * target)) / 2


def create_loop(clip: Clip, rng: random.Random) -> FrameSource:
    """Play `clip` from a random offset at 0.25 to 4 times its speed. Half of the loops reverse at the ends."""
    frame_count, speed = len(clip.observations), 4 ** rng.uniform(-1, 1)
    indices = [*range(frame_count), *(reversed(range(frame_count)) if rng.random() < 0.5 else ())]
    offset = rng.randrange(len(indices))
    return lambda timestamp, _: (clip, indices[int(offset + timestamp * speed * clip.frame_rate) % len(indices)])


def create_sweep(path: HeadPath, rng: random.Random, waveform: Sequence[int]) -> FrameSource:
    """Repeat `waveform` (1: left, 0: center, -1: right) at a random steady rhythm, after facing the camera."""
    interval, move_fraction = rng.uniform(0.5, 3.0), rng.uniform(0.2, 1.0)
    start, amplitude = rng.uniform(0.5, 2.5), rng.choice((-1, 1)) * rng.uniform(0.3, 0.5)

    def get_frame(timestamp: float, _: Pose) -> tuple[Clip, int]:
        index, fraction = divmod(max(0.0, timestamp - start) / interval, 1)
        source = waveform[int(index - 1) % len(waveform)] if index else 0
        level = source + (waveform[int(index) % len(waveform)] - source) * min(1.0, fraction / move_fraction)
        return path.clip, path.find_frame(path.frontal_parallax + amplitude * level, rng)

    return get_frame


def create_crafted_recording(
    path: HeadPath, rng: random.Random, short_seconds: float, long_seconds: float
) -> FrameSource:
    """Play one guess of the poses and of the long holds, with each pose shown for `short_seconds` or `long_seconds`."""
    guess = generate_challenge(rng)
    steps = guess.steps + guess.penalty_steps
    durations = [long_seconds if step.hold_seconds >= LONG_HOLD_SECONDS[0] else short_seconds for step in steps]
    ends = list(itertools.accumulate(durations[:-1], initial=POSITIONING_SECONDS))[1:]
    return lambda timestamp, _: _show_pose(path, steps[bisect.bisect(ends, timestamp)].pose, rng)


def create_flicker(path: HeadPath, rng: random.Random) -> FrameSource:
    """Alternate frame by frame between two poses, and change the pair every few seconds."""
    frame_counter, period = itertools.count(), rng.uniform(1.0, 5.0)
    pairs = [rng.sample(list(POSE_PARALLAXES), 2) for _ in range(50)]

    def get_frame(timestamp: float, _: Pose) -> tuple[Clip, int]:
        pose = pairs[int(timestamp / period)][next(frame_counter) % 2] if timestamp > 1.3 else "center"
        return _show_pose(path, pose, rng)

    return get_frame


def _show_pose(path: HeadPath, pose: Pose, rng: random.Random) -> tuple[Clip, int]:
    return path.clip, path.find_frame(path.frontal_parallax + POSE_PARALLAXES[pose], rng)


def create_warped_photo(clip: Clip, rng: random.Random) -> FrameSource:
    """Rotate a photo on request, by a random 20 to 70 degrees. `clip` has a frame for each of `WARP_YAWS`."""
    center = len(clip.observations) // 2
    offset = rng.randint(int(np.searchsorted(WARP_YAWS, math.radians(20))) - center, center)
    if clip.parallaxes[center + offset] < clip.parallaxes[center - offset]:
        offset = -offset
    return _steer_frames(clip, {"center": center, "turn_left": center + offset, "turn_right": center - offset}, rng)


def create_selected_frames(clip: Clip, rng: random.Random) -> FrameSource:
    """Show one of the 3 frames with the most extreme parallax on request, and at the center one about halfway."""
    order = clip.parallaxes.argsort().tolist()
    left, right = rng.choice(order[-3:]), rng.choice(order[:3])
    midpoint = np.clip(clip.parallaxes[[left, right]].mean(), -0.1, 0.1)
    center = rng.choice(abs(clip.parallaxes - midpoint).argsort()[:3].tolist())
    return _steer_frames(clip, {"center": center, "turn_left": left, "turn_right": right}, rng)


def _steer_frames(clip: Clip, indices: dict[Pose, int], rng: random.Random) -> FrameSource:
    """Switch to the frame at `indices[instruction]` after a human reaction time."""
    reaction_seconds = rng.uniform(0.4, 1.0)
    requests: list[tuple[float, Pose]] = [(-math.inf, "center")]

    def get_frame(timestamp: float, instruction: Pose) -> tuple[Clip, int]:
        if instruction != requests[-1][1]:
            requests.append((timestamp + reaction_seconds, instruction))
        return clip, indices[next(pose for start, pose in reversed(requests) if start <= timestamp)]

    return get_frame


def create_cut(paths: Sequence[HeadPath], rng: random.Random) -> FrameSource:
    """Follow the instructions, and continue with another person in the same pose from a random moment."""
    first_path, second_path = rng.sample(paths, 2)
    user, cut_timestamp = SimulatedUser(first_path, rng), rng.uniform(1.0, 7.0)

    def get_frame(timestamp: float, instruction: Pose) -> tuple[Clip, int]:
        user.path = second_path if timestamp >= cut_timestamp else first_path
        return user(timestamp, instruction)

    return get_frame


@dataclass
class Simulator:
    frame_threshold: float
    video_threshold: float
    scoring_seconds: float  # Frames are dropped while the passive model runs.
    rng: random.Random

    def run_session(self, source: FrameSource, frame_rate: float, use_scores: bool) -> tuple[SessionState, float]:
        """Return the final state and the duration in seconds."""
        machine = SessionMachine(generate_challenge(self.rng), self.frame_threshold, self.video_threshold)
        timestamp, score = 0.0, 1.0
        while instruction := machine.state.instruction:
            clip, frame_index = source(timestamp, instruction)
            recorded, score_count = clip.observations[frame_index], len(machine.scores)
            score = clip.get_score(frame_index) if use_scores else 1.0
            machine.update(Observation(timestamp, recorded.issue, recorded.face), score.__float__)
            interval = self.rng.uniform(0.8, 1.2) / frame_rate
            is_scored = use_scores and len(machine.scores) > score_count
            timestamp += max(interval, self.scoring_seconds) if is_scored else interval
        return machine.state, timestamp

    def report_scenario[T](
        self,
        name: str,
        create_source: Callable[[T, random.Random], FrameSource],
        inputs: Sequence[T],
        session_count: int,
        frame_rates: Sequence[int] = FRAME_RATES,
        use_scores: bool = False,
    ) -> None:
        results = [
            self.run_session(create_source(item, self.rng), self.rng.choice(frame_rates), use_scores)
            for item in itertools.islice(itertools.cycle(inputs), session_count)
        ]
        durations = [seconds for state, seconds in results if state]
        median = f"{statistics.median(durations):.1f}" if durations else ""
        failures = Counter(state.reason or state.status for state, _ in results if not state)
        reasons = ", ".join(f"{reason} {count}" for reason, count in failures.most_common())
        rate = len(durations) / session_count
        print(f"| {name} | {len(durations)} of {session_count} | {rate:.2%} | {median} | {reasons} |", flush=True)


def report_pixel_sessions(model: ExportedModel, paths: dict[Path, HeadPath], rng: random.Random) -> float:
    """Run one session for each person on decoded frames, and return the median seconds of a scored frame.

    CPU time, or a 30 fps camera, sets the frame rate.
    """
    update_seconds: dict[bool, list[float]] = {False: [], True: []}
    results = []
    for video_path, head_path in paths.items():
        frames = dict(Video(video_path).read_frames(range(len(head_path.clip.observations))))
        session, user, timestamp = model.start_session(), SimulatedUser(head_path, rng), 0.0
        while instruction := session.state.instruction:
            rgb, score_count, start = frames[user(timestamp, instruction)[1]], len(session.scores), time.process_time()
            session.update(rgb, timestamp)
            seconds = time.process_time() - start
            update_seconds[len(session.scores) > score_count].append(seconds)
            timestamp += max(seconds, 1 / 30)
        results.append(f"{session.state.reason or session.state.status} {timestamp:.1f} s")
    print("Sessions on pixels:", ", ".join(results))
    for is_scored, samples in update_seconds.items():
        print(
            f"{len(samples)} {'scored' if is_scored else 'unscored'} frames: {1000 * statistics.median(samples):.0f} ms"
        )
    return statistics.median(update_seconds[True])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("head_turns", type=Path)
    parser.add_argument("--cache", type=Path, required=True, help="a directory outside the checkout")
    parser.add_argument("--nuaa", type=Path, help="the directory that contains ImposterRaw")
    parser.add_argument("--model", help="default: the ready model")
    parser.add_argument("--photos", type=Path, help="a directory of frontal portraits to warp")
    parser.add_argument("--sessions", type=int, default=10_000, help="of looped recordings; other rows get fewer")
    parser.add_argument("--users-only", action="store_true", help="skip the attacks, and the users without a model")
    arguments = parser.parse_args()

    model = padtf.load(arguments.model)
    loader = ClipLoader(model, arguments.cache)
    clips = {path: loader.load_video(path) for path in sorted(arguments.head_turns.glob("bona_fide/*"))}
    replays = [loader.load_video(path) for path in sorted(arguments.head_turns.glob("attack/*/*"))]
    for path, clip in clips.items():
        loader.score_video(path, clip)
    paths = [HeadPath(clip) for clip in clips.values()]
    # Blind attacks are not credited with cuts, such as at the end of a loop: an attacker can edit those out.
    seamless_paths = [HeadPath(clip.remove_appearance()) for clip in clips.values()]
    recordings = [clip.remove_appearance() for clip in [*clips.values(), *replays]]

    thresholds, count = model.info["thresholds"], arguments.sessions // 10
    scoring_seconds = report_pixel_sessions(model, dict(zip(clips, paths, strict=True)), random.Random(0))
    report = Simulator(thresholds["frame"], thresholds["video"], scoring_seconds, random.Random(0)).report_scenario
    print("| Scenario | Passed | Rate | Median seconds | Failures |\n|---|---|---|---|---|")
    for frame_rate in FRAME_RATES:
        report(f"User, {frame_rate} fps", SimulatedUser, paths, count, [frame_rate], use_scores=True)
    if arguments.users_only:
        return
    for frame_rate in FRAME_RATES:
        report(f"User, {frame_rate} fps, without the passive model", SimulatedUser, paths, count, [frame_rate])
    for name, profile in OTHER_USERS.items():
        report(f"{name}, without the passive model", functools.partial(SimulatedUser, profile=profile), paths, count)
    for index, head_path in enumerate(paths):
        report(f"Person {index}", SimulatedUser, [head_path], count // 5, use_scores=True)
    report("Looped recording", create_loop, recordings, arguments.sessions)
    for name, waveform in WAVEFORMS.items():
        report(name, functools.partial(create_sweep, waveform=waveform), seamless_paths, 2 * count)
    for short_seconds, long_seconds in ((1.2, 3.6), (2.0, 3.2), (2.7, 2.7)):
        create = functools.partial(create_crafted_recording, short_seconds=short_seconds, long_seconds=long_seconds)
        report(f"Crafted recording, {short_seconds} s and {long_seconds} s", create, seamless_paths, 5 * count)
    report("Poses that alternate frame by frame", create_flicker, seamless_paths, 2 * count, (3, 5))
    report("Cut to another person", create_cut, [paths], 2 * count)

    flat_clips = {"NUAA print": list(loader.load_nuaa_prints(arguments.nuaa))} if arguments.nuaa else {}
    for name in WARPS if arguments.photos else ():
        warps = [loader.load_warps(path, name) for path in sorted(arguments.photos.iterdir())]
        warps = flat_clips[f"{name} photo"] = [clip for clip in warps if np.isfinite(clip.parallaxes).any()]
        report(f"Rotated {name} photo ({len(warps)})", create_warped_photo, warps, 20 * len(warps), [5])
    for name, sequences in (flat_clips | {"real turn, as a control": [path.clip for path in paths]}).items():
        tracked = [clip.remove_appearance() for clip in sequences if np.isfinite(clip.parallaxes).any()]
        label = f"Selected frames of a {name} ({len(tracked)})"
        report(label, create_selected_frames, tracked, 20 * len(tracked), [5])


if __name__ == "__main__":
    main()
