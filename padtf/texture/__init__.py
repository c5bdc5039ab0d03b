"""Micro-texture features of Song, Zhao and Lin 2017: grayscale crop, LBP maps, codebook and spatial pyramid."""
