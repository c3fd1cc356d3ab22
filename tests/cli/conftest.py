import pytest

from tf2xla_py.cli import main


@pytest.fixture
def tf2xla(capsys, tmp_path, monkeypatch):
    """Runs a command in a scratch folder, and returns its status, its output and its messages."""
    monkeypatch.chdir(tmp_path)

    def run(*argv):
        try:
            status = main(list(map(str, argv)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
