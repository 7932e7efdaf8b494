import polars as pl
import pytest

import trafficfsl


@pytest.fixture(scope="session")
def apps_model(applications):
    """Knows app00 to app04. The other 15 are unknown."""
    is_taught = pl.col("capture").str.contains("^app0[0-4]/[01]$")
    return trafficfsl.fit(applications.filter(is_taught))


@pytest.fixture(scope="session")
def launch(applications):
    """Return the 20 flows of one capture that the model has not seen."""
    return lambda app, capture=2: applications.filter(capture=f"app{app:02}/{capture}")
