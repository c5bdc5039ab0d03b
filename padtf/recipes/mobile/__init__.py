"""A small network for phones, fine-tuned from `ready-small`."""

from __future__ import annotations

from padtf.recipes.mobile.recipe import MOBILE, Mobile

__all__ = ["MOBILE", "Mobile"]
