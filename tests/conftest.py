import pytest
from references import reference_frame


@pytest.fixture
def mroz():
    return reference_frame("mroz_wooldridge")
