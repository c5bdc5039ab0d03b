"""Measures a training step of each network recipe, and the share of a default run that validation on dev takes.

Usage: training_step_speed.py DATASET [--records DIRECTORY] [--peer COMMAND] [--repeats N] [RECIPE[:BACKBONE]...]

Times are medians of CPU time, after a first step that traces and compiles. Set TF_NUM_INTRAOP_THREADS and
TF_NUM_INTEROP_THREADS to 1 for one core. TF_ENABLE_ONEDNN_OPTS=0 disables oneDNN.

Each peer is another framework, whose steps alternate with padtf's. For each line "RECIPE BACKBONE BATCH_SIZE" on its
stdin, it runs one step of that network, and prints its CPU seconds, or nan if it lacks the network.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import statistics
import timeit
from collections.abc import Callable, Mapping
from pathlib import Path
from time import process_time

from baseline_process import start_line_protocol
from pipeline_speed import load_training_splits

from padtf.recipes import configure_recipe
from padtf.recipes.network import NetworkRecipe, UnfrozenNetworkModel
from padtf.records.loader import Loader
from padtf.training.step import build_training_step
from padtf.training.strategy import select_strategy

DEFAULT_RECIPES = ("patch-shuffle", "deeppixbis", "patch-shuffle:mobilenet-short", "mobile")


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    return timeit.timeit(function, timer=process_time, number=1)


def benchmark_recipe(
    recipe: NetworkRecipe, train: Loader, dev: Loader, peers: Mapping[str, Callable[[str], str]], repeat_count: int
) -> None:
    devices, schedule = select_strategy("auto"), recipe.plan_schedule(len(train))
    network = recipe.build_for_training(train.geometry, devices)
    optimizer = recipe.optimizer(recipe.learning_rate(schedule.steps))
    optimizer.build(network.trainable_variables)
    run_step = build_training_step(network, optimizer, devices, recipe.loss)
    batch = next(iter(recipe.batches(train, seed=0)))
    model = UnfrozenNetworkModel(recipe, network, train.geometry)
    dev_batch = next(dev.batches(model.views, model.batch))

    def measure_peer_seconds(name: str) -> float:
        return float(peers[name](f"{recipe.name} {recipe.backbone} {recipe.batch}"))

    timers: dict[str, Callable[[], float]] = {
        "step": lambda: measure_cpu_seconds(lambda: float(run_step(batch))),
        "scoring": lambda: measure_cpu_seconds(lambda: model.score(dev_batch)["score"].numpy()),
        **{name: functools.partial(measure_peer_seconds, name) for name in peers},
    }
    first_round, *rounds = ({name: timer() for name, timer in timers.items()} for _ in range(1 + repeat_count))
    seconds = {name: statistics.median(times[name] for times in rounds) for name in timers}
    print(f"{recipe.name}, {recipe.backbone}: {seconds['step']:.2f} s a step, the first {first_round['step']:.1f} s")
    for name in peers:
        print(f"  {name}: {seconds[name]:.2f} s, {seconds[name] / seconds['step']:.2f} times as long")
    if not recipe.keeps_last_checkpoint:
        frame_seconds = seconds["scoring"] / len(dev_batch["label"])
        validation_count = len(schedule.get_validation_steps(len(dev)))
        validation_seconds = first_round["scoring"] + validation_count * len(dev) * frame_seconds
        share = validation_seconds / (validation_seconds + schedule.steps * seconds["step"])
        print(
            f"  {validation_count} validations of {len(dev)} frames at {1000 * frame_seconds:.0f} ms "
            f"are {share:.1%} of {schedule.steps} steps and them"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("recipes", nargs="*", default=DEFAULT_RECIPES)
    parser.add_argument("--records", type=Path, default=Path("records"))
    parser.add_argument("--peer", action="append", default=[])
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_intermixed_args()
    train, dev = load_training_splits(arguments.dataset, arguments.records)
    with contextlib.ExitStack() as stack:
        peers = {command: stack.enter_context(start_line_protocol(command)) for command in arguments.peer}
        for name, _, backbone in (text.partition(":") for text in arguments.recipes):
            recipe = configure_recipe(name, **({"backbone": backbone} if backbone else {}))
            assert isinstance(recipe, NetworkRecipe)
            benchmark_recipe(recipe, train, dev, peers, arguments.repeats)


if __name__ == "__main__":
    main()
