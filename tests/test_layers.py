"""The import graph of the package: layer order, cycles, and which modules may import TensorFlow."""

import ast
import graphlib
import re

import pytest

from tests.helpers import REPOSITORY, run_python

LAYERS = [
    {"version", "errors", "extras", "registry", "logging_utils", "parallel", "files", "rig", "geometry"},
    {"datasets", "media", "evaluation", "reporting", "runs", "runtime"},
    {"tflite", "face", "records", "simulate"},
    {"backbones", "augment", "training", "texture", "stereo"},
    {"recipes", "export"},
    {"pretrained", "model_loader", "plugins"},
    {"jobs", "server"},
    {"cli", "__init__", "__main__"},
]
LAYER_INDEX = {name: index for index, names in enumerate(LAYERS) for name in names}
FIRST_TENSORFLOW_LAYER = LAYER_INDEX["tflite"]
# fsspec imports these two on first use of a gs:// or ram:// URI, and only if TensorFlow is installed.
TENSORFLOW_FILE_SYSTEM_MODULES = {"padtf.files.gfile", "padtf.files.tensorflow_errors"}
MODULE_PATHS = {
    ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (REPOSITORY / "padtf").rglob("*.py")
}


def find_imported_names(source):
    """Dotted names in import statements at any depth, and in strings such as "padtf.datasets.siw:DATASET"."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "relative imports are not resolved"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"padtf(\.\w+)+(:\w+)?", str(node.value)):
            yield node.value.replace(":", ".")


def resolve_module(name):
    while name not in MODULE_PATHS:
        name = name.rpartition(".")[0]
    return name


def get_component(module):
    return module.split(".")[1] if "." in module else "__init__"


IMPORTED_NAMES = {module: set(find_imported_names(path.read_bytes())) for module, path in MODULE_PATHS.items()}
MODULE_GRAPH = {
    module: {resolve_module(name) for name in names if name.partition(".")[0] == "padtf"} - {module}
    for module, names in IMPORTED_NAMES.items()
}


def test_find_imported_names_includes_function_level_and_string_imports():
    source = "def load():\n    from padtf.jobs import train\n    return resolve('padtf.cli:main')"
    assert set(find_imported_names(source)) == {"padtf.jobs.train", "padtf.cli.main"}


def test_modules_do_not_import_higher_layers():
    violations = [
        (module, dependency)
        for module, dependencies in MODULE_GRAPH.items()
        for dependency in dependencies
        if LAYER_INDEX[get_component(dependency)] > LAYER_INDEX[get_component(module)]
    ]
    assert violations == []


def test_module_graph_has_no_cycle():
    graphlib.TopologicalSorter(MODULE_GRAPH).prepare()  # raises CycleError


def test_package_graph_has_no_cycle():
    package_graph = graphlib.TopologicalSorter()
    for module, dependencies in MODULE_GRAPH.items():
        package_graph.add(get_component(module), *set(map(get_component, dependencies)) - {get_component(module)})
    package_graph.prepare()  # raises CycleError


def test_only_registries_and_plugins_import_computed_names():
    dynamic_import = re.compile(r"\b(import_module|__import__|resolve_name|iter_modules|module_from_spec)\(")
    modules = {module for module, path in MODULE_PATHS.items() if dynamic_import.search(path.read_text("utf-8"))}
    assert modules == {"padtf.registry", "padtf.plugins"}


def test_low_layers_import_tensorflow_only_for_its_file_systems():
    modules = {
        module
        for module, names in IMPORTED_NAMES.items()
        if LAYER_INDEX[get_component(module)] < FIRST_TENSORFLOW_LAYER
        and {name.partition(".")[0] for name in names} & {"tensorflow", "keras"}
    }
    assert modules == TENSORFLOW_FILE_SYSTEM_MODULES


def test_no_module_imports_pickle():
    assert [name for names in IMPORTED_NAMES.values() for name in names if name.partition(".")[0] == "pickle"] == []


@pytest.mark.parametrize("command", ["predict", "metrics", "compare", "evaluate"])
def test_command_on_export_does_not_import_tensorflow(command, exported, records):
    scores_path = exported / "scores-dev.csv"
    arguments = {
        "predict": ["--model", exported, exported / "golden" / "live.png"],
        "metrics": ["--dev", scores_path, "--test", scores_path],
        "compare": [scores_path, scores_path],
        "evaluate": ["--dataset", "sim", "--records", records.directory, "--model", exported],
    }[command]
    program = "import sys, padtf.cli\ntry: padtf.cli.main()\nfinally: assert 'tensorflow' not in sys.modules"
    result = run_python("-c", program, command, *arguments)
    assert result.stdout
    assert "XNNPACK" not in result.stderr
