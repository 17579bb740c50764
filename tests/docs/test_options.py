from pathlib import Path

import pytest

from tests.support.command import own_process_state, started_by  # noqa: F401
from tests.support.docs import snippets
from tests.support.options_table import PAGE, fresh_page


def test_the_table_is_what_the_fields_declare():
    assert PAGE.read_text() == fresh_page(), "run `python -m tests.support.options_table`"


@pytest.mark.usefixtures("own_process_state")
def test_the_sample_file_starts_a_server():
    Path("serve.toml").write_text(*snippets("options.md", "toml"))
    Path("keys.toml").write_text('ops = "example"')
    (line,) = snippets("options.md", "sh")
    config, settings = started_by(line.removeprefix("strictcall serve"))
    assert (settings.host, settings.port, settings.keys[0].name) == ("0.0.0.0", 9000, "ops")
    assert config.engine_args == {
        "gpu_memory_utilization": 0.85,
        "override_generation_config": {"temperature": 0.2},
    }
