"""A drawn head whose nose moves as it turns, and a stub model that finds the nose. simulated_head.js draws the same."""

import io

import numpy as np
from PIL import Image, ImageDraw

from padtf.runtime.results import Result, classify_score
from tests.server.conftest import StubModel

NOSE_OFFSETS = {"center": 0, "turn_left": 20, "turn_right": -20}  # In an unmirrored frame, the subject's left is +x.
HEAD_BOX = (105, 50, 215, 190)


class HeadModel(StubModel):
    score = 0.875

    def predict_frame(self, rgb, left=None, rotation=0):
        rows, columns = np.nonzero((rgb[..., 0] > 150) & (rgb[..., 1] < 80))
        if self.fixed_result is not None or not len(rows):
            return Result("no_face", None, 0.5) if self.fixed_result is None else self.fixed_result
        landmarks = np.array([[135, 100], [185, 100], [columns.mean(), rows.mean()], [142, 155], [178, 155]])
        return Result(classify_score(self.score, 0.5), self.score, 0.5, HEAD_BOX, landmarks=landmarks)


def encode_head(pose="center", size=(320, 240), image_format="JPEG"):
    image = Image.new("RGB", size, "#789")
    ImageDraw.Draw(image).ellipse(HEAD_BOX, "#dba")
    ImageDraw.Draw(image).circle((160 + NOSE_OFFSETS[pose], 130), 7, "#d22")
    image.save(file := io.BytesIO(), image_format)
    return file.getvalue()
