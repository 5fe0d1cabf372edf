import json

import pytest

from flexure.tasks import ReadOptions, read_tasks


@pytest.fixture
def save(tmp_path):
    """Writes text, bytes, or a list of objects as JSON Lines."""

    def save(content, name=None):
        if isinstance(content, list):
            content = "".join(json.dumps(each) + "\n" for each in content)
            name = name or "tasks.jsonl"
        path = tmp_path / (name or "tasks.csv")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def notices():
    return []


@pytest.fixture
def read(save, notices):
    def read(content, name=None, **options):
        return list(read_tasks(save(content, name), ReadOptions(**options), notices.append))

    return read
