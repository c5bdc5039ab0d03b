"""The registry of backbones: networks that compute features from an image, and load their pretrained weights."""

from __future__ import annotations

from typing import TYPE_CHECKING

from padtf.registry import Registry

if TYPE_CHECKING:
    from padtf.backbones.interface import Backbone

BACKBONES: Registry[Backbone] = Registry(
    "backbone",
    "padtf.backbones",
    "features",
    {
        "densenet121": "padtf.backbones.densenet.backbone:DENSENET121",
        "densenet161": "padtf.backbones.densenet.backbone:DENSENET161",
        "mobilenet-short": "padtf.backbones.mobilenet:SHORT",
        "mobilenet": "padtf.backbones.mobilenet:MEDIUM",
        "mobilenet-10": "padtf.backbones.mobilenet:TEN_BLOCKS",
        "mobilenet-long": "padtf.backbones.mobilenet:LONG",
        "siglip": "padtf.backbones.siglip.backbone:SIGLIP",
    },
)
