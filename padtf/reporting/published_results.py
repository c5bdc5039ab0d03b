"""The results published in the two reproduced papers, and for the OCIM protocol, in percent."""

from __future__ import annotations

from padtf.evaluation.figures import Published, PublishedKey

_PATCHES_PAPER = "Kantarci, Dertli and Ekenel 2021"
_TEXTURE_PAPER = "Song, Zhao and Lin 2017"
_BACKBONE_CAVEAT = "The published DeepPixBiS and Shuffled patches use DenseNet-161."
_OULU_CAVEAT = (
    f"{_BACKBONE_CAVEAT} The published Shuffled patches row appears to be per frame, with the threshold set on test: "
    "its APCER and BPCER are nearly equal."
)

# (reader, protocol) -> source, caveat, metrics, rows
_TABLES: dict[tuple[str, str], tuple[str, str, tuple[PublishedKey, ...], dict[str, tuple[str, ...]]]] = {
    ("replay_mobile", "grandtest"): (
        f"{_PATCHES_PAPER}, table 1",
        _BACKBONE_CAVEAT,
        ("eer", "hter"),
        dict.fromkeys(("CDCN", "DeepPixBiS", "Shuffled patches"), ("0.0", "0.0")),
    ),
    ("siw", "1"): (
        f"{_PATCHES_PAPER}, table 3",
        f"{_BACKBONE_CAVEAT} The paper does not say where the threshold was set, or whether species were pooled.",
        ("acer",),
        {"CDCN": ("0.12",), "DeepPixBiS": ("3.68",), "Shuffled patches": ("2.15",)},
    ),
    ("nuaa", "default"): (
        f"{_TEXTURE_PAPER}, table 1",
        "The published SPMT classifier was trained on three datasets, not on NUAA's train split alone.",
        ("eer", "auc", "accuracy"),
        {"Multi-scale LBP": ("8.0", "97.7", "92.8"), "SPMT": ("2.0", "99.5", "97.9")},
    ),
}
_OULU_ROWS = {
    "1": (("0.4", "1.7", "1.0"), ("0.83", "0.0", "0.42"), ("2.14", "2.14", "2.14")),
    "2": (("1.5", "1.4", "1.5"), ("11.39", "0.56", "5.97"), ("6.22", "6.26", "6.24")),
    "3": (
        ("2.4 ± 1.3", "2.2 ± 2.0", "2.3 ± 1.4"),
        ("11.67 ± 19.57", "10.56 ± 14.06", "11.11 ± 9.4"),
        ("6.10 ± 2.57", "6.30 ± 2.55", "6.20 ± 2.55"),
    ),
    "4": (
        ("4.6 ± 4.6", "9.2 ± 8.0", "6.9 ± 2.9"),
        ("36.67 ± 29.67", "13.33 ± 16.75", "25.0 ± 12.0"),
        ("11.51 ± 7.86", "11.58 ± 7.84", "11.54 ± 7.84"),
    ),
}
for _protocol, _rows in _OULU_ROWS.items():
    _methods = dict(zip(("CDCN", "DeepPixBiS", "Shuffled patches"), _rows, strict=True))
    _TABLES["oulu_npu", _protocol] = (
        f"{_PATCHES_PAPER}, table 2",
        _OULU_CAVEAT,
        ("apcer", "bpcer", "acer"),
        {**_methods},
    )

PUBLISHED_STEREO_RESULTS: Published = {
    "source": f"{_TEXTURE_PAPER}, tables 2 and 3",
    "caveat": "The paper's stereo pairs are not public, so only the order of the methods can be compared.",
    "metrics": ("eer", "auc", "accuracy"),
    "columns": ("EER", "AUC", "Accuracy"),
    "rows": {
        "Multi-scale LBP": ("10.1", "96.9", "91.6"),
        "SPMT": ("5.0", "98.6", "94.5"),
        "Original depth": ("14.7", "93.3", "87.1"),
        "TFBD": ("8.2", "97.2", "92.0"),
        "SPMT + TFBD": ("0.3", "99.8", "99.2"),
    },
}

# By method: the target videos that its code lists, the HTER and AUC of M, C, I and O, and the mean HTER.
PUBLISHED_OCIM_RESULTS = {
    "SSDG-R": ("without dev", "7.38", "97.17", "10.44", "95.94", "11.71", "96.59", "15.61", "91.54", "11.28"),
    "SA-FAS": ("all", "5.95", "96.55", "8.78", "95.37", "6.58", "97.54", "10.00", "96.23", "7.83"),
    "FLIP-MCL": ("without dev", "4.95", "98.11", "0.54", "99.98", "4.25", "99.07", "2.31", "99.63", "3.01"),
}
PUBLISHED_OCIM_CITATION = (
    "SSDG-R (Jia et al. 2020) and FLIP-MCL (Srivatsan et al. 2023) are quoted from the table for protocol 1 in "
    "github.com/koushiksrivats/FLIP, and SA-FAS (Sun et al. 2023) from the third-party list "
    "github.com/Maricle-zhangjun/FAS_Results. FLIP-MCL also trains on CelebA-Spoof, and leaves out 20 more videos of "
    "each target."
)


def get_published_results(reader: str, protocol: str) -> Published | None:
    """Return the published table for `protocol` of the dataset `reader`, or None."""
    if (reader, protocol) not in _TABLES:
        return None
    source, caveat, metrics, rows = _TABLES[reader, protocol]
    columns = tuple("Accuracy" if metric == "accuracy" else metric.upper() for metric in metrics)
    return {"source": source, "caveat": caveat, "metrics": metrics, "columns": columns, "rows": rows}
