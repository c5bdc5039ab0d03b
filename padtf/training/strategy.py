"""Selects the distribution strategy, the dtype policy and XLA compilation for the available devices."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf

from padtf.errors import ConfigurationError, DependencyError

STRATEGIES = ("auto", "mirrored", "multi-worker", "tpu")
MIN_BFLOAT16_COMPUTE_CAPABILITY = 8  # Ampere


@dataclass(frozen=True)
class DeviceConfig:
    """The devices and numeric settings for training."""

    strategy: tf.distribute.Strategy
    kind: str = "CPU"
    policy: str = "float32"  # a Keras dtype policy
    xla: bool = False
    is_chief: bool = True  # only the chief worker writes files

    def __str__(self) -> str:
        return f"{self.strategy.num_replicas_in_sync} x {self.kind}, {self.policy}" + ", XLA" * self.xla


def select_strategy(name: str) -> DeviceConfig:
    """Return the configuration for the strategy `name`. Must be called before any TensorFlow op runs."""
    if name not in STRATEGIES:
        raise ConfigurationError(f"there is no strategy '{name}': choose from {', '.join(STRATEGIES)}")
    if name == "tpu":
        return _connect_to_tpu()
    gpus = tf.config.list_physical_devices("GPU")
    if name == "mirrored" and not gpus:
        raise DependencyError(
            "--strategy mirrored needs a GPU, and TensorFlow detects none (is the `gpu` extra installed?)"
        )
    is_chief = True
    if name == "multi-worker":
        cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        jobs = cluster.cluster_spec().jobs
        if not jobs:
            raise ConfigurationError("--strategy multi-worker needs the cluster in the environment variable TF_CONFIG")
        strategy = tf.distribute.MultiWorkerMirroredStrategy(cluster)
        is_chief = (cluster.task_type, cluster.task_id) == ("chief" if "chief" in jobs else "worker", 0)
    else:
        strategy = tf.distribute.MirroredStrategy() if len(gpus) > 1 else tf.distribute.get_strategy()
    if not gpus:  # XLA is slower than oneDNN (see padtf/__init__.py), and bfloat16 is faster only on some CPUs
        return DeviceConfig(strategy, is_chief=is_chief)
    policy = "mixed_bfloat16" if all(map(_has_bfloat16, gpus)) else "float32"  # bfloat16 needs no loss scaling
    use_xla = strategy.num_replicas_in_sync == 1  # XLA cannot compile cross-replica batch normalization
    return DeviceConfig(strategy, "GPU", policy, use_xla, is_chief)


def _has_bfloat16(gpu: tf.config.PhysicalDevice) -> bool:
    major_version = tf.config.experimental.get_device_details(gpu).get("compute_capability", (0,))[0]
    return major_version >= MIN_BFLOAT16_COMPUTE_CAPABILITY


def _connect_to_tpu() -> DeviceConfig:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver("local")
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (ValueError, RuntimeError, tf.errors.OpError) as error:
        raise DependencyError("--strategy tpu found no TPU: it needs a TPU VM with tensorflow-tpu") from error
    return DeviceConfig(tf.distribute.TPUStrategy(resolver), "TPU", "mixed_bfloat16")  # TPUStrategy compiles by itself
