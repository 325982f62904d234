"""CPU that each function needs to start, from the built layer and under Lambda's runtime client.

python -m benchmarks.aws_init
"""

from statistics import median

from scripts.runtime import FUNCTIONS, load_example_event, run_function
from scripts.stack import create_owner_key, run_temporary_stack

_RUNS = 5


def main() -> None:
    with run_temporary_stack() as (emulator, _):
        key = create_owner_key(emulator)
        print("| Function | Init, ms | First event, ms |\n|---|--:|--:|")
        for name in FUNCTIONS:
            runs = [
                run_function(emulator, name, load_example_event(name, key)) for _ in range(_RUNS)
            ]
            if failed := [run.response for run in runs if run.outcome != "response"]:
                raise SystemExit(f"{name} failed: {failed[0]}")
            init = median(run.init_cpu_ms for run in runs)
            first = median(run.first_event_cpu_ms for run in runs)
            print(f"| {name} | {init:.0f} | {first:.0f} |", flush=True)


if __name__ == "__main__":
    main()
