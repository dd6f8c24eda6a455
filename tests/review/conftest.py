import pytest

from support.browsers import browser  # noqa: F401
from support.review_api import Api
from support.servers import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), http_hosts=["pathology.test"]) as running:
        yield running


@pytest.fixture
def api(server):
    return Api(server)
