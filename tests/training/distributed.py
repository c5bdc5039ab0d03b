"""Prints the losses of ten steps on fixed global batches. Usage: distributed.py one|two-devices|multi-worker"""

import json
import sys

import keras
import numpy as np
import tensorflow as tf

from padtf.backbones.layers import BatchNorm, apply_conv
from padtf.training.step import build_training_step
from padtf.training.strategy import DeviceConfig, select_strategy

mode = sys.argv[1]
if mode == "two-devices":
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    devices = DeviceConfig(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
else:
    devices = select_strategy("multi-worker" if mode == "multi-worker" else "auto")

rng = np.random.default_rng(0)
with devices.strategy.scope():
    face = keras.Input((16, 16, 3), name="face")
    features = keras.ops.relu(BatchNorm("norm")(apply_conv(face, 8, 3, "conv", stride=2)))
    model = keras.Model({"face": face}, {"map": apply_conv(features, 1, 1, "head")[..., 0]})
    model.set_weights([rng.uniform(0.1, 0.5, weight.shape) for weight in model.get_weights()])
    optimizer = keras.optimizers.Adam(0.01)
    optimizer.build(model.trainable_variables)
step, losses = build_training_step(model, optimizer, devices), []
for _ in range(10):
    labels = np.repeat(np.float32([0, 1]), 4)[:, None, None]  # so that per-replica statistics would differ
    batch = (
        {"face": np.float32(rng.normal(labels[..., None], 1, (8, 16, 16, 3)))},
        {"map": np.tile(labels, (1, 8, 8))},
    )

    def get_replica_shard(context, batch=batch):
        replica_count = context.num_replicas_in_sync
        return tf.nest.map_structure(
            lambda array: tf.constant(np.split(array, replica_count)[context.replica_id_in_sync_group]), batch
        )

    losses.append(float(step(devices.strategy.experimental_distribute_values_from_function(get_replica_shard))))
print(json.dumps(losses))
