import pytest

import bdecf
from tests.storefront import shop


@pytest.fixture(scope="session")
def shop_run(tmp_path_factory):
    """A finished run, which tests only read."""
    shop.train(folder := tmp_path_factory.mktemp("shop") / "run")
    return folder


@pytest.fixture(scope="session")
def shop_model(shop_run):
    return bdecf.load(shop_run)
