"""Imports TensorFlow and every module of padtf. The Makefile runs it in environments without pins."""

import importlib
import pkgutil
import platform

import numpy as np
import tensorflow as tf

import padtf

for module in pkgutil.walk_packages(padtf.__path__, "padtf."):
    if not module.name.endswith(".__main__"):
        importlib.import_module(module.name)
print(f"Python {platform.python_version()}, TensorFlow {tf.__version__}, NumPy {np.__version__}: all modules imported")
