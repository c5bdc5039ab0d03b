"""Measures SPMT feature extraction from stored views, on one core. Usage: texture_speed.py RUN DATASET [RECORDS]"""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path


def main(run_directory: str, dataset: str, directory: str = "records") -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before TensorFlow counts the cores
    import tensorflow as tf

    from padtf.recipes.svm.recipe import SvmRecipe
    from padtf.records.dataset import Records
    from padtf.records.loader import Loader
    from padtf.records.subset import Subset
    from padtf.runs.run import Run

    run, records = Run(Path(run_directory)), Records.find(dataset, Path(directory))
    extractor = SvmRecipe(**run.settings["recipe"]).cues(run.geometry)["texture"]
    parameters = {name.partition("/")[2]: value for name, value in run.load_weights().items()}
    extract_features = tf.function(
        lambda batch: extractor.features(extractor.measure(batch, portable=False)[0], parameters), autograph=False
    )
    batches = list(Loader([Subset(records, records.entries[:500])]).batches(extractor.views, 1))
    extract_features(batches[0])
    start_time = time.perf_counter()
    for batch in batches:
        extract_features(batch)
    print(f"{len(batches) / (time.perf_counter() - start_time):.0f} frames a second")


if __name__ == "__main__":
    main(*sys.argv[1:])
