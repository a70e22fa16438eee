import pytest
from support.planning import Planning


@pytest.fixture
def planning(workspace):
    with Planning() as model:
        yield model
