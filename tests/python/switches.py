"""What the environment asks of the tests."""

import os

RUNS_ALL = os.environ.get("FUSILE_TEST_ALL") == "1"
UPDATES_GOLDEN = os.environ.get("FUS_UPDATE_GOLDEN") == "1"
IS_STRICT = bool(os.environ.get("FUSILE_TEST_STRICT"))
