r"""FoPro on Web-Aircraft, tested on FGVC-Aircraft. K follows the colon; K=0 needs no --real.

fopro train --config web_aircraft:16 --web web-aircraft/train --test web-aircraft/val \
    --real fewshot_16_shot.txt --real-root fgvc-aircraft/images --workdir run

The paper's top-1, not reproduced here: 79.37 at K=0, 79.87 at K=1 and 86.40 at K=16.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import _paper


def get_config(shots: str = "") -> ConfigDict:
    return _paper.fine_grained(100, shots)
