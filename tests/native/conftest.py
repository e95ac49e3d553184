import pytest

from support.native import Toolkit


@pytest.fixture(scope="session")
def toolkit(tmp_path_factory, worker_id):
    base = tmp_path_factory.getbasetemp()
    return Toolkit((base if worker_id == "master" else base.parent) / "native")
