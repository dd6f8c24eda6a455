import pytest

from readings.lab import Lab
from support.browsers import browser  # noqa: F401
from support.servers import Server


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield Lab(server)


@pytest.fixture(scope="session")
def lavage(lab, cytospin):
    """The drawn cytospin, as a job with an accession number."""
    job = lab.admin.scored(cytospin[0], assay="hemosiderin")
    lab.admin.must("POST", f"jobs/{job.id}/accession", {"accession": "ACC-7391"})
    return job
