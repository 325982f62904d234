"""Deletes botocore's descriptions of the AWS services that turnlog never calls."""

import shutil
import sys
from pathlib import Path

_SERVICES = {
    "bedrock-runtime",
    "dynamodb",
    "lambda",
    "s3",
    "secretsmanager",
    "sqs",
    "stepfunctions",
}


def slim(data: Path) -> None:
    for directory in data.iterdir():
        if directory.is_dir() and directory.name not in _SERVICES:
            shutil.rmtree(directory)


if __name__ == "__main__":
    slim(Path(sys.argv[1]))
