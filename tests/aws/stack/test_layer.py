"""The contents of the built layer."""

from tests.aws.support.deployed import DeployedStack
from tests.aws.support.template import FUNCTIONS, TEMPLATE

MAX_UNZIPPED_BYTES = 250 << 20


def test_layer_excludes_local_server_dependencies(stack: DeployedStack) -> None:
    layer = stack.emulator.home / "build" / "CoreLayer" / "python"
    excluded = ["uvicorn", "uvloop", "httptools", "mcp", "typer", "rich", "opentelemetry/sdk"]
    excluded += ["duckdb", "tzdata", "numpy"]  # these have their own layers
    excluded += [f"turnlog/{name}" for name in ("cli", "demo", "local", "recorder")]
    assert [name for name in excluded if (layer / name).exists()] == []
    assert (layer / "turnlog/__pycache__/errors.cpython-314.pyc").exists()


def test_each_function_fits_lambda_size_limit(stack: DeployedStack) -> None:
    def get_layer_bytes(layer: dict[str, str]) -> int:
        files = (stack.emulator.home / "build" / layer["Ref"]).rglob("*")
        return sum(path.stat().st_size for path in files if path.is_file())

    common_layers = TEMPLATE["Globals"]["Function"]["Layers"]
    sizes = {
        name: sum(map(get_layer_bytes, [*common_layers, *function.get("Layers", ())]))
        for name, function in FUNCTIONS.items()
    }
    assert min(sizes.values()) > 0
    assert {name: size for name, size in sizes.items() if size > MAX_UNZIPPED_BYTES} == {}
