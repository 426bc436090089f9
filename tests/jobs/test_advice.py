from unittest.mock import Mock

import numpy as np
import pytest

from fopro_jax.config import load_config
from fopro_jax.data.roster import Roster
from fopro_jax.jobs import advice
from fopro_jax.jobs.plan import Plan


@pytest.mark.parametrize("preset", ["default", "light", "large"])
def test_a_time_is_given_only_where_finetune_keeps_the_runs_encoders(preset, monkeypatch):
    monkeypatch.setattr(advice, "has_room", lambda statistics: True)
    fitted = Mock(**{"statistics.web.files": np.array([50, 50])})
    roster = Roster.create(np.arange(100) % 2, np.arange(8) % 2, 2, 0)
    given = advice.advise(Plan.of(load_config(preset)), fitted, roster)["finetune"]
    assert given["likely_to_help"] and (given.get("minutes", 0) > 0) == (preset == "default")
