from tests.telemetry.live import publish  # noqa: F401
